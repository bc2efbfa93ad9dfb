"""Text-aligned patch features from a CLIP vision tower, after NACLIP (Hajimiri et al. 2025).

The last block attends key to key with a bias towards nearby patches, and drops its residual and MLP.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Height, and width in patches, of the Gaussian added to the attention logits.
_LOCALITY, _LOCALITY_WIDTH = 3.0, 5.0


def patch_features(vision: Any, pixels: Tensor) -> Tensor:
    """(batch, rows, columns, dimension), of unit length."""
    patches = vision.conv1(pixels)
    batch, width, rows, columns = patches.shape
    trained = vision.positional_embedding[1:].T.reshape(1, width, *vision.grid_size)
    patches = patches + F.interpolate(trained.float(), (rows, columns), mode="bicubic").to(patches.dtype)
    summary = (vision.class_embedding + vision.positional_embedding[0]).expand(batch, 1, -1)
    tokens = vision.ln_pre(torch.cat([summary, patches.flatten(2).mT], dim=1))

    *blocks, last = vision.transformer.resblocks
    for block in blocks:
        tokens = block(tokens)

    attention = last.attn
    projected = F.linear(last.ln_1(tokens[:, 1:]), attention.in_proj_weight[width:], attention.in_proj_bias[width:])
    keys, values = projected.unflatten(2, (2, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(keys, keys, values, _locality(rows, columns, keys.device, keys.dtype))
    features = vision.ln_post(attention.out_proj(mixed.transpose(1, 2).flatten(2))) @ vision.proj
    return F.normalize(features.float(), dim=-1).unflatten(1, (rows, columns))


def tiled_patch_features(vision: Any, pixels: Tensor) -> Tensor:
    """(rows, columns, dimension), from half-overlapping tiles of the size that the model was trained on."""
    patch = vision.patch_size[0]
    rows, columns = pixels.shape[2] // patch, pixels.shape[3] // patch
    total = torch.zeros(rows, columns, vision.proj.shape[1], device=pixels.device)
    for down, across in itertools.product(_tiles(rows, vision.grid_size[0]), _tiles(columns, vision.grid_size[1])):
        tile = pixels[:, :, down.start * patch : down.stop * patch, across.start * patch : across.stop * patch]
        total[down, across] += patch_features(vision, tile)[0]
    return F.normalize(total, dim=-1)


def _tiles(length: int, tile: int) -> list[slice]:
    tile = min(tile, length)
    steps = math.ceil((length - tile) / (tile / 2))
    starts = [round(step * (length - tile) / max(steps, 1)) for step in range(steps + 1)]
    return [slice(start, start + tile) for start in starts]


@functools.lru_cache(maxsize=8)
def _locality(rows: int, columns: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
    return (_LOCALITY * torch.exp(-torch.cdist(places, places).square() / (2 * _LOCALITY_WIDTH**2))).to(device, dtype)
