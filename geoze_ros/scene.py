"""The map as programs use it."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from geoze_ros.cloud import LabelledCloud, Match
from geoze_ros.config import Config
from geoze_ros.device import choose_device
from geoze_ros.encoders import Encoder
from geoze_ros.encoders.clip import ClipEncoder
from geoze_ros.errors import GeozeError
from geoze_ros.mapping.clearing import clear
from geoze_ros.mapping.fusion import fuse_features, fuse_geometry
from geoze_ros.mapping.keyframes import Keyframes
from geoze_ros.mapping.mapfile import read_map, write_map
from geoze_ros.mapping.sighting import Sighting, sight
from geoze_ros.mapping.store import Store
from geoze_ros.mapping.window import Window
from geoze_ros.query.colours import label_colours
from geoze_ros.query.labels import Labeller
from geoze_ros.query.objects import Finder
from geoze_ros.query.vocabulary import Label, clean_text, read_vocabulary
from geoze_ros.refine.update import update
from geoze_ros.sensors.frame import Frame


class Scene:
    """A voxel map with vision-language features.

    One thread at a time may `integrate` and `refine`; others may meanwhile call the remaining methods.
    A `rolling` scene forgets what lies beyond `window_radius`; any other keeps everything.
    """

    def __init__(self, config: Config | None = None, encoder: Encoder | None = None, *, rolling: bool = False) -> None:
        self.config = config or Config()
        self.vocabulary: tuple[Label, ...] = read_vocabulary(self.config.labels)
        device = choose_device(self.config.device)
        self.encoder = encoder or ClipEncoder(self.config, device)
        self.store = Store(self.config.voxel_size, self.config.cell_size, self.encoder.dimension, device)
        self.keyframes, self._window = Keyframes(self.config), Window(self.config, rolling)
        self._labeller: Labeller | None = None
        self._lock = threading.Lock()
        self._skipped: dict[str, Sighting] = {}
        self.cleared = 0  # voxels that the sensor has seen through

    def __len__(self) -> int:
        return len(self.store)

    def integrate(self, frame: Frame) -> int:
        """Fuse a frame. Returns how many of its views were encoded; the others showed little that was new."""
        return sum(self._encode_if_due(sighting, eager=False) for sighting in self.observe(frame))

    def flush(self) -> int:
        """At the end of a stream, encode each camera's last view if it showed anything new at all."""
        return sum(self._encode_if_due(sighting, eager=True) for sighting in list(self._skipped.values()))

    def _encode_if_due(self, sighting: Sighting, eager: bool) -> bool:
        if not self.keyframes.is_due(self.store, sighting, eager):
            self._skipped[sighting.view.name] = sighting
            return False
        self._skipped.pop(sighting.view.name, None)
        self.paint(sighting, self.encoder.encode_image(sighting.view.image, self.config.image_size))
        return True

    def observe(self, frame: Frame) -> list[Sighting]:
        """The quick half of `integrate`: geometry and colour. Returns what each view shows."""
        sensor = frame.pose[:3, 3]
        if frame.stamp is not None:
            self._window.check_leap(sensor)
        with self._lock:
            self._window.follow(self.store, sensor)
        sightings = sight(frame, self.store, self.config)
        with self._lock:
            for sighting in sightings:
                gone = clear(self.store, frame, sighting, self.config.max_range) if self.config.clearing else 0
                self.cleared += gone
                self.keyframes.note_clearing(sighting, gone)
                self._window.admit(self.store, sighting)
                fuse_geometry(self.store, sighting)
            self._window.enforce_cap(self.store)
        return sightings

    def paint(self, sighting: Sighting, grid: Tensor) -> None:
        """The other half: fuse the encoder's features of a view, at any time after `observe`."""
        with self._lock:
            fuse_features(self.store, sighting, grid)
        self.keyframes.note(sighting)

    def refine(self, progress: Callable[[float], Any] = lambda share: None) -> None:
        """Run GeoZe on what has changed since the last call, unless the `refine` setting is off."""
        if self.config.refine:
            update(self.store, self.config, self._lock, progress)

    def shed_load(self) -> int:
        """Call after running out of memory. Returns the number of voxels that the map now keeps within."""
        torch.cuda.empty_cache()
        with self._lock:
            cap = self._window.tighten(self.store)
            self.store.voxels.shrink()
            self.store.cells.shrink()
        return cap

    def set_labels(self, labels: str | Path | Sequence[str]) -> None:
        """Change the vocabulary. The map stays as it is."""
        vocabulary = read_vocabulary(labels)
        labeller = Labeller(vocabulary, self.encoder, self.config)
        with self._lock:
            self.vocabulary, self._labeller = vocabulary, labeller

    def label(self) -> LabelledCloud:
        """The voxels that have a feature."""
        store = self.store
        with self._lock:
            self._labeller = self._labeller or Labeller(self.vocabulary, self.encoder, self.config)
            self._labeller.update(store)
            labels, confidences = (
                column.index_select(0, store.voxels["superpoint"])
                for column in (store.cells["label"].int(), store.cells["confidence"].float())
            )
            shown = store.shown_voxels()
            positions, colours = (store.voxels[name].index_select(0, shown) for name in ("position", "colour"))
            names = tuple(label.name for label in self.vocabulary)
            return LabelledCloud(
                positions.double().add_(torch.tensor(store.origin, device=store.device)).cpu().numpy(),
                labels.index_select(0, shown).cpu().numpy(),
                confidences.index_select(0, shown).cpu().numpy(),
                colours.round_().to(torch.uint8).cpu().numpy(),
                names,
                label_colours(names),
            )

    def query(self, text: str) -> list[Match]:
        """Where the thing that `text` names is, best first; empty if it is nowhere."""
        text = clean_text(text)
        if not text:
            raise GeozeError("the query is empty: name a thing, such as chair")
        wanted = self._finder.wanted(text)
        with self._lock:
            return self._finder.matches(self.store, wanted)

    @functools.cached_property
    def _finder(self) -> Finder:
        return Finder(self.encoder, self.config)

    def save(self, path: str | Path) -> None:
        with self._lock:
            description = {
                "encoder": self.encoder.fingerprint,
                "config": dataclasses.asdict(self.config),
                "vocabulary": [str(label) for label in self.vocabulary],
            }
            write_map(Path(path), self.store, description)

    @classmethod
    def load(cls, path: str | Path, encoder: Encoder | None = None, *, rolling: bool = False, **settings: Any) -> Scene:
        """Open a saved map with the settings it was made with, on this machine's device. `settings` replace them."""
        store, description = read_map(Path(path), choose_device(settings.get("device", "auto")))
        local = {"device": "auto", "precision": "auto", "labels": Config.labels}
        config = Config.load(description["config"], local, settings)
        for name in ("voxel_size", "cell_size"):
            if getattr(config, name) != getattr(store, name):
                raise GeozeError(f"{path} has a `{name}` of {getattr(store, name):g}: leave it as it is, or map again")
        scene = cls(config, encoder, rolling=rolling)
        if scene.encoder.fingerprint != description["encoder"]:
            raise GeozeError(
                f"{path} was made with other weights ({description['config']['model']}, "
                f"{description['config']['pretrained']}): set `model` and `pretrained` to those"
            )
        if "labels" not in settings:
            scene.vocabulary = read_vocabulary(description["vocabulary"])
        if not config.refine:
            store.forget_refinement()
        scene.store = store
        return scene
