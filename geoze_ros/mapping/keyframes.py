"""Which views are worth the encoder's time."""

from __future__ import annotations

from geoze_ros.config import Config


class Keyframes:
    """A view counts when it shows enough new voxels, or when its camera has not counted for a while."""

    def __init__(self, config: Config) -> None:
        self._novelty, self._interval = config.keyframe_novelty, config.keyframe_interval
        self._last_stamps: dict[str, float] = {}

    def accept(self, camera: str, stamp: float | None, new_share: float) -> bool:
        if stamp is None:  # no stream: the caller has picked this frame
            return True
        if new_share < self._novelty and 0 <= stamp - self._last_stamps.get(camera, -float("inf")) < self._interval:
            return False
        self._last_stamps[camera] = stamp
        return True
