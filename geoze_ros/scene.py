"""The map as programs use it."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from geoze_ros.cloud import LabelledCloud, Match
from geoze_ros.config import Config
from geoze_ros.device import choose_device
from geoze_ros.encoders import Encoder
from geoze_ros.encoders.clip import ClipEncoder
from geoze_ros.errors import GeozeError
from geoze_ros.mapping.fusion import fuse
from geoze_ros.mapping.keyframes import Keyframes
from geoze_ros.mapping.mapfile import read_map, write_map
from geoze_ros.mapping.sighting import sight
from geoze_ros.mapping.store import VoxelStore
from geoze_ros.mapping.window import Window
from geoze_ros.query.colours import label_colours
from geoze_ros.query.labels import Labeller
from geoze_ros.query.objects import Search
from geoze_ros.query.vocabulary import Label, clean_text, read_vocabulary
from geoze_ros.refine.geoze import Voxels, geoze
from geoze_ros.refine.regions import changed_regions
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
        self.voxels = VoxelStore(self.config.voxel_size, self.encoder.dimension, device)
        self._window, self._keyframes = Window(self.config, rolling), Keyframes(self.config)
        self._labeller: Labeller | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.voxels)

    def integrate(self, frame: Frame) -> int:
        """Fuse a frame. Returns how many of its views were encoded; the others showed nothing new."""
        sensor, encoded = frame.pose[:3, 3], 0
        with self._lock:
            self._window.follow(self.voxels, sensor)
        for sighting in sight(frame, self.voxels, self.config):
            new_voxels = int((self.voxels.rows(sighting.keys) < 0).sum())
            if not self._keyframes.accept(sighting.view.name, frame.stamp, new_voxels / len(sighting.keys)):
                continue
            self._window.admit(self.voxels, new_voxels)
            grid = self.encoder.encode_image(sighting.view.image, self.config.image_size)
            with self._lock:
                fuse(self.voxels, sighting, grid)
                self._window.enforce_cap(self.voxels, sensor)
            encoded += 1
        return encoded

    def refine(self, progress: Callable[[int], Any] = lambda voxels: None) -> None:
        """Run GeoZe on what has changed since the last call, unless the `refine` setting is off."""
        if not self.config.refine:
            return
        store = self.voxels
        for region in changed_regions(store["key"], store["is_stale"]):
            columns = (
                store[name].index_select(0, region.rows).float()
                for name in ("position", "colour", "to_sensor", "fused")
            )
            features, support = geoze(Voxels(store["key"][region.rows], *columns), self.config)
            with self._lock:
                for part in region.inner.split(4096):
                    store.set_refined(region.rows[part], features.index_select(0, part), support[part])
            progress(len(region.inner))

    def set_labels(self, labels: str | Path | Sequence[str]) -> None:
        """Change the vocabulary. The map stays as it is."""
        vocabulary = read_vocabulary(labels)
        labeller = Labeller(vocabulary, self.encoder, self.config)
        with self._lock:
            self.vocabulary, self._labeller = vocabulary, labeller

    def label(self) -> LabelledCloud:
        store = self.voxels
        with self._lock:
            self._labeller = self._labeller or Labeller(self.vocabulary, self.encoder, self.config)
            self._labeller.update(store)
            names = tuple(label.name for label in self.vocabulary)
            return LabelledCloud(
                store["position"].cpu().numpy() + store.origin,
                store["label"].int().cpu().numpy(),
                store["confidence"].float().cpu().numpy(),
                store["colour"].round().to(torch.uint8).cpu().numpy(),
                names,
                label_colours(names),
            )

    def query(self, text: str) -> list[Match]:
        """Where the thing that `text` names is, best first; empty if it is nowhere."""
        text = clean_text(text)
        if not text:
            raise GeozeError("the query is empty: name a thing, such as chair")
        search = Search(text, self.encoder, self.config)
        with self._lock:
            return search.matches(self.voxels)

    def save(self, path: str | Path) -> None:
        with self._lock:
            description = {
                "encoder": self.encoder.fingerprint,
                "config": dataclasses.asdict(self.config),
                "vocabulary": [str(label) for label in self.vocabulary],
            }
            write_map(Path(path), self.voxels, description)

    @classmethod
    def load(cls, path: str | Path, encoder: Encoder | None = None, **settings: Any) -> Scene:
        """Open a saved map with the settings it was made with, on this machine's device. `settings` replace them."""
        store, description = read_map(Path(path))
        local = {"device": "auto", "precision": "auto", "labels": Config.labels}
        config = Config.load(description["config"], local, settings)
        if config.voxel_size != store.voxel_size:
            raise GeozeError(f"{path} has voxels of {store.voxel_size:g} m: leave `voxel_size` as it is, or map again")
        scene = cls(config, encoder)
        if scene.encoder.fingerprint != description["encoder"]:
            raise GeozeError(
                f"{path} was made with other weights ({description['config']['model']}, "
                f"{description['config']['pretrained']}): set `model` and `pretrained` to those"
            )
        if "labels" not in settings:
            scene.vocabulary = read_vocabulary(description["vocabulary"])
        store.move_to(scene.voxels.device)
        scene.voxels = store
        return scene
