"""Mapping that never waits for the encoder: geometry goes in at once, and features follow."""

from __future__ import annotations

from concurrent.futures import Executor, Future

from torch import Tensor

from geoze_ros.mapping.sighting import Sighting
from geoze_ros.scene import Scene
from geoze_ros.sensors.frame import Frame


class LiveMapping:
    """One thread calls both methods. `encoding` runs the encoder on one view at a time, always the newest."""

    def __init__(self, scene: Scene, encoding: Executor) -> None:
        self.scene, self._encoding = scene, encoding
        self._unencoded: dict[str, Sighting] = {}
        self._job: tuple[Sighting, Future[Tensor]] | None = None

    @property
    def has_features_waiting(self) -> bool:
        job = self._job
        return job is not None and job[1].done()

    def observe(self, frame: Frame) -> None:
        self._unencoded |= {sighting.view.name: sighting for sighting in self.scene.observe(frame)}
        self._encode_next()

    def fuse_features(self) -> None:
        if self._job is not None:
            (sighting, grid), self._job = self._job, None
            self.scene.paint(sighting, grid.result())
            self._encode_next()
            self.scene.refine()

    def _encode_next(self) -> None:
        """Cameras take turns: a name keeps its place in `_unencoded` until its view is taken."""
        scene = self.scene
        while self._job is None and self._unencoded:
            sighting = self._unencoded.pop(next(iter(self._unencoded)))
            if scene.keyframes.is_due(scene.store, sighting, eager=True):
                work = self._encoding.submit(scene.encoder.encode_image, sighting.view.image, scene.config.image_size)
                self._job = sighting, work
