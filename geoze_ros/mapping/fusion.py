"""Running means: of geometry and colour in the voxels that a view shows, and of its features in their cells."""

from __future__ import annotations

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geoze_ros.encoders.sampling import bilinear_taps
from geoze_ros.errors import FrameError, GeozeError
from geoze_ros.mapping.sighting import Sighting
from geoze_ros.mapping.store import Store

# The map remembers about this many views, so that it can still change.
VOXEL_VIEWS, _CELL_VIEWS = 20.0, 10.0
_COLOUR_PIXELS = 180


def fuse_geometry(store: Store, sighting: Sighting) -> None:
    voxels = store.voxels
    cells = store.ensure_cells(sighting.cell_keys)
    rows = store.ensure_voxels(sighting.keys, cells[sighting.cell_of_voxel], sighting.places)
    weight = voxels.read("weight", rows) + 1
    voxels.write("weight", rows, weight.clamp(max=VOXEL_VIEWS))

    colours = _thumbnail_colours(sighting.view.image, sighting.spots)
    for name, values in (("position", sighting.positions), ("colour", colours), ("to_sensor", sighting.to_camera)):
        voxels.write(name, rows, voxels.read(name, rows).lerp_(values, 1 / weight[:, None]))


def fuse_features(store: Store, sighting: Sighting, grid: Tensor) -> None:
    """Blend in a view's patch features, (rows, columns, dimension), which span its whole image."""
    if not np.array_equal(sighting.origin, store.origin):  # the map has moved on while the image was encoded
        return
    if grid.ndim != 3 or grid.shape[2] != store.dimension or not grid.numel():
        raise GeozeError(
            f"the encoder gave a grid of shape {tuple(grid.shape)}: it must be (rows, columns, {store.dimension})"
        )
    grid = grid.detach().to(store.centre)
    if not grid.sum().isfinite():
        raise FrameError("encoder", "the encoder gave features that are not finite: set `precision` to fp32")
    if not store.centre.any():
        store.centre = grid.mean(dim=(0, 1))
    was_upright = store.is_upright
    store.image_up -= sighting.view.pose[:3, 1]
    if store.is_upright != was_upright:
        store.forget_words(slice(None))

    present, rows = store.occupied_cells(sighting.cell_keys)
    seen, gain = _cell_features(sighting, grid).index_select(0, present), sighting.cell_weights[present]
    cells, weight = store.cells, store.cells["weight"][rows]
    store.set_fused(rows, store.vectors("fused", rows).lerp_(seen, (gain / (weight + gain))[:, None]))
    cells["weight"][rows] = torch.minimum(weight + gain, torch.maximum(weight, _CELL_VIEWS * gain))


def _cell_features(sighting: Sighting, grid: Tensor) -> Tensor:
    """The mean over each cell's points. Stray points at a depth edge are few, and so count for little."""
    taps, weights = bilinear_taps(sighting.spots, grid)
    totals = torch.bincount(sighting.cell_of_voxel, sighting.counts)
    weights *= (sighting.counts / totals[sighting.cell_of_voxel])[:, None]
    starts = 4 * torch.searchsorted(sighting.cell_of_voxel, torch.arange(len(totals), device=grid.device))
    return F.embedding_bag(taps.flatten(), grid.flatten(0, 1), starts, per_sample_weights=weights.flatten(), mode="sum")


def _thumbnail_colours(image: np.ndarray, spots: Tensor) -> Tensor:
    """A voxel covers many pixels; one pixel's colour would mostly be noise and texture."""
    while min(image.shape[:2]) >= 2 * _COLOUR_PIXELS:  # OpenCV halves much faster than it shrinks by other factors
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    pixels = torch.tensor(np.ascontiguousarray(image), device=spots.device).float().permute(2, 0, 1)[None]
    return F.grid_sample(pixels, 2 * spots[None, None] - 1, padding_mode="border", align_corners=False)[0, :, 0].T
