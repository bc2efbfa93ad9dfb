"""What each subcommand does. Results go to standard output, progress and notes to standard error."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import signal
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from geoze_ros.bag.inspection import inspect
from geoze_ros.bag.recording import Recording
from geoze_ros.cloud import Match
from geoze_ros.config import Config, merge_settings
from geoze_ros.errors import FrameError, GeozeError
from geoze_ros.evaluation import evaluate, read_labelled_points
from geoze_ros.export.ply import write_ply
from geoze_ros.export.preview import write_preview
from geoze_ros.query.vocabulary import read_vocabulary
from geoze_ros.scene import Scene
from geoze_ros.sensors.demo import demo_capture
from geoze_ros.sensors.frame import Frame

_CLOUD, _MAP, _PREVIEW = "cloud.ply", "map.geoze", "preview.png"


def run_demo(options: Namespace) -> None:
    scene = _new_scene(Config.load("demo", _settings(options)), options)
    scene.integrate(Frame.from_rgbd(*demo_capture()))
    _finish(scene, options.out)
    _print_matches("motorcycle", scene.query("motorcycle"))


def run_map(options: Namespace) -> None:
    settings = _settings(options)
    recording = Recording(options.bag, Config.load(settings))
    _note(f"Mapping in frame {recording.fixed_frame} with {recording.rig.preset} settings: {recording.rig}")
    recording.config = Config.load(recording.rig.preset, settings, {"fixed_frame": recording.fixed_frame})
    scene = _new_scene(recording.config, options)
    try:
        _integrate(recording, scene)
    except (GeozeError, KeyboardInterrupt):
        # Hours of encoding are worth keeping, though the bag is damaged or the user has seen enough.
        if len(scene):
            _note("Stopped before the end of the bag. Writing the map so far.")
            _finish(scene, options.out)
        raise
    _finish(scene, options.out)


def run_inspect(options: Namespace) -> None:
    for line in inspect(options.bag, _settings(options), options.picture):
        print(line, flush=True)


def run_query(options: Namespace) -> None:
    path = options.map / _MAP if options.map.is_dir() else options.map
    matches = Scene.load(path, **_assignments(options.set)).query(options.text)
    if options.json:
        print(json.dumps([dataclasses.asdict(match) for match in matches]))
    else:
        _print_matches(options.text, matches)


def run_eval(options: Namespace) -> None:
    cloud, truth = read_labelled_points(options.cloud), read_labelled_points(options.truth)
    names = dict(enumerate(label.name for label in read_vocabulary(options.labels))) if options.labels else cloud.names
    result = evaluate(cloud, truth, options.reach, options.min_points)
    ious = {names.get(index, str(index)): iou for index, iou in result.ious.items()}
    if options.json:
        print(json.dumps({"iou": ious, "miou": result.miou, "accuracy": result.accuracy}))
        return
    width = max(map(len, [*ious, "accuracy"]))
    for name, value in [*ious.items(), ("mIoU", result.miou), ("accuracy", result.accuracy)]:
        print(f"{name:{width}} {value:5.1f}")


def _settings(options: Namespace) -> dict[str, Any]:
    flags = {
        name: value
        for name in ("labels", "rgb", "depth", "cloud")
        if (value := getattr(options, name, None)) is not None
    }
    raw = {"refine": False} if getattr(options, "no_refine", False) else {}
    return merge_settings(*options.config, _assignments(options.set), flags, raw)


def _assignments(pairs: list[str]) -> dict[str, Any]:
    for pair in pairs:
        if "=" not in pair:
            raise GeozeError(f"--set {pair} has no value: write --set {pair}=VALUE")
    return merge_settings(dict(pair.split("=", 1) for pair in pairs))


def _new_scene(config: Config, options: Namespace) -> Scene:
    """Checks whatever could fail after the long work first."""
    for name in (_MAP, _CLOUD, _PREVIEW):
        if (options.out / name).exists() and not options.overwrite:
            raise GeozeError(f"{options.out / name} exists: choose another --out, or add --overwrite")
    labels = [str(label) for label in read_vocabulary(config.labels)]
    options.out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=options.out).close()
    _note(f"Loading {config.model} and encoding {len(labels)} labels. The first run downloads the weights.")
    scene = Scene(config)
    scene.set_labels(labels)
    return scene


def _integrate(recording: Recording, scene: Scene) -> None:
    images = 0
    with _progress("Fusing", len(recording), "frame") as bar, _deferred_interrupt() as interrupts:
        for frame in recording:
            if interrupts:
                raise KeyboardInterrupt
            try:
                images += scene.integrate(frame)
            except FrameError as problem:
                recording.note_drop(problem)
            except torch.OutOfMemoryError:
                raise GeozeError(
                    f"out of GPU memory at {scene.shed_load()} voxels: raise `voxel_size`, or set `device` to cpu"
                ) from None
            bar.set_postfix(voxels=len(scene), encoded=images, refresh=False)
            bar.update()
    if len(scene) == 0:
        raise GeozeError(recording.main_problem())
    scene.flush()
    for note in recording.notes():
        _note(note)


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[list[int]]:
    """Ctrl-C in the middle of a frame would leave the map's tables at odds with each other."""
    interrupts: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, before)


def _finish(scene: Scene, out: Path) -> None:
    try:
        with _progress("Refining", len(scene), "voxel", scene.config.refine) as bar:
            scene.refine(lambda share: bar.update(min(round(share * len(scene)), len(scene) - bar.n)))
    finally:  # an unrefined map is still worth keeping
        scene.save(out / _MAP)
    cloud = scene.label()
    if left_out := len(scene) - len(cloud):
        _note(f"{left_out} voxels have no label, as no encoded image showed them: lower `keyframe_novelty` for more")
    write_ply(out / _CLOUD, cloud)
    write_preview(out / _PREVIEW, cloud, scene.store)
    print(f"Wrote {len(cloud)} voxels to {out}: {_CLOUD}, {_MAP}, {_PREVIEW}")


def _print_matches(text: str, matches: list[Match]) -> None:
    for match in matches:
        centre, size = ", ".join(f"{x:.2f}" for x in match.center), " x ".join(f"{x:.2f}" for x in match.size)
        print(f"{text}: score {match.score:.2f} at ({centre}), {size} m, {match.voxels} voxels")
    if not matches:
        print(f"{text}: not found")


def _progress(task: str, total: int, unit: str, shown: bool = True) -> tqdm:
    # A log file gets a line now and then rather than a moving bar.
    return tqdm(desc=task, total=total, unit=unit, disable=not shown, mininterval=0.1 if sys.stderr.isatty() else 10)


def _note(text: str) -> None:
    print(text, file=sys.stderr)
