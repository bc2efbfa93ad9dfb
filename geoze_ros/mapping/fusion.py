"""Running means of features and colour in the voxels that a view shows."""

from __future__ import annotations

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geoze_ros.mapping.sighting import Sighting
from geoze_ros.mapping.store import UNLABELLED, VoxelStore

# A voxel remembers about this many views, so its label can still change.
_MAX_WEIGHT = 20.0
# Rows handled at once on a CPU: few enough for their features to stay in its cache.
_CPU_ROWS = 1024
_COLOUR_PIXELS = 240


def fuse(store: VoxelStore, sighting: Sighting, grid: Tensor) -> None:
    """Blend in a view's patch features, (rows, columns, dimension), which span its whole image."""
    rows = store.rows(sighting.keys)
    new = rows < 0
    rows[new] = store.append(sighting.keys[new])

    weight = store["weight"][rows] + 1
    share = (1 / weight)[:, None]
    store["weight"][rows] = weight.clamp(max=_MAX_WEIGHT)
    store["is_stale"][rows] = True
    store["label"][rows] = UNLABELLED
    store.image_up -= sighting.view.pose[:3, 1]

    camera = sighting.view.camera
    places = (sighting.pixels + 0.5) / sighting.pixels.new_tensor([camera.width, camera.height])
    colours = torch.from_numpy(_thumbnail(sighting.view.image)).to(store.device).float()
    _blend(store["position"], rows, sighting.positions, share)
    _blend(store["colour"], rows, _sample(colours, *_bilinear_taps(places, colours)), share)
    _blend(store["to_sensor"], rows, F.normalize(sighting.to_camera, dim=1), share)

    taps, tap_weights = _bilinear_taps(places, grid)
    step = _CPU_ROWS if store.device.type == "cpu" else len(rows)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        _blend(store["fused"], rows[part], _sample(grid, taps[part], tap_weights[part]), share[part])


def _blend(column: Tensor, rows: Tensor, values: Tensor, share: Tensor) -> None:
    column.index_put_((rows,), column.index_select(0, rows).float().lerp_(values, share).to(column.dtype))


def _bilinear_taps(places: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """The four cells of a grid around each place (x and y from 0 to 1), and their weights."""
    height, width = grid.shape[:2]
    x, y = (places[:, 0] * width - 0.5).clamp(0, width - 1), (places[:, 1] * height - 0.5).clamp(0, height - 1)
    left, top = x.long(), y.long()
    right, bottom = (left + 1).clamp(max=width - 1), (top + 1).clamp(max=height - 1)
    x, y = x - left, y - top
    taps = torch.stack([top * width + left, top * width + right, bottom * width + left, bottom * width + right], dim=1)
    return taps, torch.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], dim=1)


def _sample(grid: Tensor, taps: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(taps, grid.flatten(0, 1), per_sample_weights=weights, mode="sum")


def _thumbnail(image: np.ndarray) -> np.ndarray:
    """A voxel covers many pixels; one pixel's colour would mostly be noise and texture."""
    factor = max(1, round(min(image.shape[:2]) / _COLOUR_PIXELS))
    return cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
