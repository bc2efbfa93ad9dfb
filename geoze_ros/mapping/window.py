"""What bounds the map: a window around the sensor and a cap on its voxels."""

from __future__ import annotations

import numpy as np
import torch

from geoze_ros.config import Config
from geoze_ros.errors import GeozeError
from geoze_ros.mapping.keys import REACH, key_steps
from geoze_ros.mapping.store import VoxelStore

# Trimming reads the whole map, so it waits for this share of the radius travelled, and frees this share of the cap.
_SLACK = 0.1
# The origin moves in whole multiples of this many voxels, which keeps refinement's coarser cells in place.
_ORIGIN_STEP = 48


class Window:
    """A rolling window forgets distant voxels. Any other map refuses to grow past the cap."""

    def __init__(self, config: Config, rolling: bool) -> None:
        self._radius = config.window_radius if rolling else 0.0
        self._cap, self._rolling = config.max_voxels, rolling
        self._trimmed_at = np.full(3, np.inf)

    def follow(self, store: VoxelStore, sensor: np.ndarray) -> None:
        """Move to a sensor position in the map frame."""
        if self._radius and np.linalg.norm(sensor - self._trimmed_at) > _SLACK * self._radius:
            self._trimmed_at = sensor.copy()
            store.remove(_distances(store, sensor) > self._radius)
        drift = np.abs(sensor - store.origin).max() / store.voxel_size
        if len(store) == 0 or (self._radius / store.voxel_size < REACH / 4 and self._radius and drift > REACH / 2):
            _move_origin(store, sensor)

    def admit(self, store: VoxelStore, new_voxels: int) -> None:
        if not self._rolling and len(store) + new_voxels > self._cap:
            raise GeozeError(f"the map has reached {self._cap} voxels: raise `max_voxels` or `voxel_size`")

    def enforce_cap(self, store: VoxelStore, sensor: np.ndarray) -> None:
        if len(store) > self._cap:
            excess = len(store) - int((1 - _SLACK) * self._cap)
            unwanted = torch.zeros_like(store["is_stale"])
            unwanted[_distances(store, sensor).topk(excess, sorted=False).indices] = True
            store.remove(unwanted)


def _distances(store: VoxelStore, sensor: np.ndarray) -> torch.Tensor:
    return (store["position"] - store["position"].new_tensor(sensor - store.origin)).norm(dim=1)


def _move_origin(store: VoxelStore, sensor: np.ndarray) -> None:
    cells = np.round((sensor - store.origin) / (store.voxel_size * _ORIGIN_STEP)) * _ORIGIN_STEP
    store.origin = store.origin + cells * store.voxel_size
    if len(store):
        store["position"].sub_(store["position"].new_tensor(cells * store.voxel_size))
        store["key"].sub_(key_steps(store["key"].new_tensor(cells.astype(np.int64))))
        store.reindex()
