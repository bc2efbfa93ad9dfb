"""A frame reduced to voxels: which of them each camera sees, and where in its image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from geoze_ros.config import Config
from geoze_ros.errors import FrameError
from geoze_ros.mapping.keys import REACH, pack, unpack
from geoze_ros.mapping.store import VoxelStore
from geoze_ros.mapping.visibility import unoccluded
from geoze_ros.sensors.frame import Frame, View

# A camera this near to the range sensor (metres) sees all that the sensor sees.
_SAME_VIEWPOINT = 0.005


@dataclass
class Sighting:
    """Distinct voxels that one view shows. Positions count from the map's origin."""

    view: View
    keys: Tensor
    positions: Tensor
    pixels: Tensor
    to_camera: Tensor


def sight(frame: Frame, store: VoxelStore, config: Config) -> list[Sighting]:
    """One sighting for each view that shows any of the frame's points."""
    if np.abs(frame.pose[:3, 3] - store.origin).max() + config.max_range > REACH * store.voxel_size:
        raise FrameError(
            "out of reach",
            f"the sensor is over {REACH * store.voxel_size / 1000:.1f} km from the map's start: "
            "check TF, raise `voxel_size` or begin a new map",
        )
    points = torch.from_numpy(frame.points).to(store.device)
    squared = points.square() @ points.new_ones(3)
    points = points.index_select(
        0, ((squared >= config.min_range**2) & (squared <= config.max_range**2)).nonzero()[:, 0]
    )
    if len(points) == 0:
        raise FrameError(
            "no points",
            f"no point lies between {config.min_range:g} and {config.max_range:g} m: "
            "check the sensor's units, or set `min_range` and `max_range`",
        )
    rotation, translation = _relative_pose(frame.pose, store)
    points = torch.addmm(translation, points, rotation.T)
    keys, positions = _voxelise(points, store.voxel_size)

    sightings = []
    for view in frame.views:
        rotation, translation = _relative_pose(view.pose, store)
        local = (positions - translation) @ rotation
        pixels, visible = view.camera.project(local)
        if np.linalg.norm(view.pose[:3, 3] - frame.pose[:3, 3]) > _SAME_VIEWPOINT:
            visible &= unoccluded(local, (points - translation) @ rotation, view.camera, store.voxel_size)
        seen = visible.nonzero()[:, 0]
        if len(seen):
            sightings.append(Sighting(view, keys[seen], positions[seen], pixels[seen], translation - positions[seen]))
    if not sightings:
        raise FrameError(
            "no overlap",
            "no point projects into an image: check that the image's frame_id is the optical frame (z forward)",
        )
    return sightings


def _relative_pose(pose: np.ndarray, store: VoxelStore) -> tuple[Tensor, Tensor]:
    matrix = torch.from_numpy(np.vstack([pose[:3, :3], pose[:3, 3] - store.origin])).float().to(store.device)
    return matrix[:3], matrix[3]


def _voxelise(points: Tensor, size: float) -> tuple[Tensor, Tensor]:
    """Sorted keys of the occupied voxels, and the mean of each one's points."""
    scaled = points / size
    cells = scaled.floor()
    # Neighbouring pixels mostly share a voxel; merging those first leaves much less to sort.
    runs, run_of_point = pack(cells.long()).unique_consecutive(return_inverse=True)
    keys, voxel_of_run = runs.unique(return_inverse=True)
    voxel = voxel_of_run.index_select(0, run_of_point)
    # Sums of offsets within a voxel keep their precision far from the origin.
    sums = [torch.bincount(voxel, offset, len(keys)) for offset in (scaled - cells).T]
    return keys, (unpack(keys) + torch.stack(sums, dim=1) / torch.bincount(voxel)[:, None]) * size
