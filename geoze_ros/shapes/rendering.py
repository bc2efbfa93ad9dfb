"""Pictures of a point cloud from all round, by splatting. Needs no display."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SIDE = 224
# Half the width of a view, for a cloud within the unit ball.
_HALF_WIDTH = 1.1
_DEPTH_LEVELS = 2**20
_RADII = 2.0, 12.0
# Azimuths and elevations in degrees.
VIEWS = {
    6: [(0, 0), (90, 0), (180, 0), (270, 0), (0, 90), (0, -90)],
    10: [*((45 * turn, 30 if turn % 2 else 10) for turn in range(8)), (20, 70), (200, -40)],
    48: [(45 * turn, elevation) for turn in range(8) for elevation in (-62, -37, -12, 12, 37, 62)],
}


@dataclass
class Renders:
    """Orthographic, each (views, ...)."""

    towards: Tensor  # (3,): the direction to the camera
    spots: Tensor  # (N, 2): where each point lies in the image, x and y from 0 to 1
    owners: Tensor  # (SIDE, SIDE): the point that each pixel shows, or -1
    nearness: Tensor  # (SIDE, SIDE): how far towards the camera that point lies


def splat(points: Tensor, spacing: float, views: int) -> Renders:
    """Points within the unit ball, z up, as balls that close gaps of `spacing`."""
    azimuth, elevation = points.new_tensor(VIEWS[views]).deg2rad().T
    towards = torch.stack([azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin()], dim=1)
    right = torch.stack([-azimuth.sin(), azimuth.cos(), 0 * azimuth], dim=1)
    spots = 0.5 + points @ torch.stack([right, torch.linalg.cross(right, towards)], dim=2) / (2 * _HALF_WIDTH)
    nearness = towards @ points.T

    pixel = 2 * _HALF_WIDTH / SIDE
    radius = float(np.clip(spacing / pixel, *_RADII))
    steps = torch.arange(-math.floor(radius), math.floor(radius) + 1, device=points.device)
    offsets = torch.cartesian_prod(steps, steps)
    offsets = offsets[offsets.square().sum(dim=1) <= radius**2]
    bulge = (radius**2 - offsets.square().sum(dim=1)).sqrt() * pixel
    numbers = torch.arange(len(points), device=points.device)[:, None]
    # One maximum picks the nearest point and names it: nearness in the high digits, the point in the low ones.
    best = torch.full((len(towards), SIDE * SIDE), -1, device=points.device)
    for image, centres, near in zip(best, (spots * SIDE).long(), nearness, strict=True):
        x, y = ((centres[:, axis, None] + offsets[:, axis]).clamp_(0, SIDE - 1) for axis in (0, 1))
        keys = ((near[:, None] + bulge + 2) * _DEPTH_LEVELS).long() * len(points) + numbers
        image.scatter_reduce_(0, (y * SIDE + x).flatten(), keys.flatten(), "amax")
    owners = torch.where(best < 0, -1, best % len(points))
    return Renders(
        towards, spots, *(each.view(-1, SIDE, SIDE) for each in (owners, nearness.gather(1, owners.clamp(min=0))))
    )


def colour_images(renders: Renders, colours: Tensor) -> np.ndarray:
    """From RGB values of 0 to 255, a little darker where they are far, on white."""
    shaded = colours[renders.owners].permute(0, 3, 1, 2) * (0.7 + 0.3 * _nearness(renders))
    return _smoothed(shaded / 255, renders, sigma=1.0)


def depth_images(renders: Renders) -> np.ndarray:
    """Smoothed as in PointCLIP V2 (Zhu et al. 2023), so that they look like surfaces. Near is light."""
    return _smoothed(0.2 + 0.6 * _nearness(renders), renders, sigma=2.5)


def _nearness(renders: Renders) -> Tensor:
    """From 0 to 1 in each view."""
    empty, nearness = renders.owners[:, None] < 0, renders.nearness[:, None]
    low = nearness.masked_fill(empty, torch.inf).amin(dim=(2, 3), keepdim=True)
    high = nearness.masked_fill(empty, -torch.inf).amax(dim=(2, 3), keepdim=True)
    return (nearness - low) / (high - low).clamp(min=0.2)


def _smoothed(images: Tensor, renders: Renders, sigma: float) -> np.ndarray:
    """Blurs within the object, and evens out the outline that the balls give it."""
    shown = (renders.owners[:, None] >= 0).float()
    cover = _blurred(shown, sigma)
    inside, opacity = _blurred(images * shown, sigma) / cover.clamp(min=1e-3), (4 * cover - 2).clamp(0, 1)
    pixels = 255 * (opacity * inside + 1 - opacity)
    return pixels.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).round().to(torch.uint8).contiguous().cpu().numpy()


def _blurred(images: Tensor, sigma: float) -> Tensor:
    places = torch.arange(SIDE, device=images.device)
    bells = (-(places[:, None] - places).square() / (2 * sigma**2)).clamp(min=-30).softmax(dim=1)
    return bells @ images @ bells.T
