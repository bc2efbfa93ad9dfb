"""Which points of a sweep a camera cannot see because nearer points cover them."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from geoze_ros.sensors.camera import Camera

_CELL = math.radians(0.25)
# Cells (high, wide) of the gaps that count as solid: beyond a 16-beam LiDAR's 2 degrees between rings.
_GAP = (11, 5)
_RELATIVE_MARGIN = 0.1


def unoccluded(targets: Tensor, blockers: Tensor, camera: Camera, margin: float) -> Tensor:
    """Which `targets` lie no more than `margin` behind the surface of `blockers`; both in the optical frame.

    The surface is an inverse-depth image after a morphological closing. That fills the gaps between
    scan lines but, unlike growing each point, leaves slopes as they are: a road does not hide itself.
    """
    coarse = camera.resized(math.ceil(camera.width / camera.fx / _CELL), math.ceil(camera.height / camera.fy / _CELL))
    nearness = targets.new_zeros(coarse.height * coarse.width)
    cells, inside = _cells(blockers, coarse)
    nearness.scatter_reduce_(0, cells, torch.where(inside, 1 / blockers[:, 2], 0), "amax")
    closed = -_grow(-_grow(nearness.view(1, coarse.height, coarse.width)))
    surface = closed.flatten()[_cells(targets, coarse)[0]]
    return (targets[:, 2] * (1 - _RELATIVE_MARGIN) - margin) * surface <= 1


def _cells(points: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    pixels, inside = camera.project(points)
    column, row = torch.where(inside[:, None], pixels + 0.5, 0).long().unbind(dim=1)
    return row.clamp(max=camera.height - 1) * camera.width + column.clamp(max=camera.width - 1), inside


def _grow(image: Tensor) -> Tensor:
    high, wide = _GAP
    return F.max_pool2d(F.max_pool2d(image, (high, 1), 1, (high // 2, 0)), (1, wide), 1, (0, wide // 2))
