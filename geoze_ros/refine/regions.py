"""Splits the changed part of a map into regions of bounded size, each with a margin around it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from geoze_ros.mapping.keys import cube_steps, find, pack, unpack

_BLOCK_VOXELS = 12
_MARGIN_BLOCKS = 2
_REGION_VOXELS = 100_000


@dataclass
class Region:
    rows: Tensor  # in the order of their keys
    inner: Tensor  # places in `rows` whose result is kept; the others only lend their evidence


def changed_regions(keys: Tensor, stale: Tensor) -> Iterator[Region]:
    """Regions that cover each stale voxel, and those in the blocks next to it, once."""
    if not stale.any():
        return
    block_keys, rows_by_block = pack(unpack(keys).div(_BLOCK_VOXELS, rounding_mode="floor")).sort()
    blocks, counts = block_keys.unique_consecutive(return_counts=True)
    starts = counts.cumsum(0) - counts

    def around(chosen: Tensor, radius: int) -> Tensor:
        found = find(blocks, cube_steps(radius, keys.device)[:, None] + chosen)
        return found[found >= 0].unique()

    waiting = [around(block_keys[stale[rows_by_block]].unique_consecutive(), 1)]
    while waiting:
        inner = waiting.pop()
        if counts[inner].sum() > _REGION_VOXELS:
            cells = unpack(blocks[inner])
            longest = (cells.amax(dim=0) - cells.amin(dim=0)).argmax()
            waiting += inner[cells[:, longest].argsort(stable=True)].chunk(2)
            continue
        outer = around(blocks[inner], _MARGIN_BLOCKS)
        sizes = counts[outer]
        places = (starts[outer] - sizes.cumsum(0) + sizes).repeat_interleave(sizes)
        rows = rows_by_block[places + torch.arange(len(places), device=keys.device)]
        order = keys[rows].argsort()
        yield Region(rows[order], torch.isin(outer, inner).repeat_interleave(sizes)[order].nonzero()[:, 0])
