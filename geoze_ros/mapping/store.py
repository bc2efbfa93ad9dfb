"""Voxels as rows of a table, found by key."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from geoze_ros.mapping.keys import KeyIndex

UNLABELLED = -1


def column_layout(dimension: int) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
    """Type and shape of what one voxel holds."""
    return {
        "key": (torch.int64, ()),
        "position": (torch.float32, (3,)),  # mean of its points, in metres from the map's origin
        "colour": (torch.float16, (3,)),  # RGB, 0 to 255
        "to_sensor": (torch.float16, (3,)),  # mean direction to the cameras that saw it
        "weight": (torch.float32, ()),
        "fused": (torch.float16, (dimension,)),
        "refined": (torch.int8, (dimension,)),  # direction only; kept apart so refinement never feeds on itself
        "support": (torch.float16, (3,)),  # gravity's evidence, see refine/gravity.py
        "is_refined": (torch.bool, ()),
        "is_stale": (torch.bool, ()),  # fused since it was last refined
    }


# Worked out from the other columns when asked for, and not saved.
_DERIVED = {"label": (torch.int16, ()), "confidence": (torch.float16, ())}


class VoxelStore:
    """`store["position"]` is a column, as a view that may be written to."""

    def __init__(self, voxel_size: float, dimension: int, device: torch.device) -> None:
        self.voxel_size, self.dimension, self.device = voxel_size, dimension, device
        # Positions are float32, so they count from a voxel corner near the first sensor pose.
        self.origin = np.zeros(3)
        self.image_up = np.zeros(3)  # sum of the fused images' up directions
        self._size = 0
        self._index = KeyIndex()
        self._columns = {
            name: torch.empty((0, *shape), dtype=dtype, device=device)
            for name, (dtype, shape) in (column_layout(dimension) | _DERIVED).items()
        }

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, name: str) -> Tensor:
        return self._columns[name][: self._size]

    def rows(self, keys: Tensor) -> Tensor:
        """The row of each key, or -1."""
        return self._index.rows(keys)

    def append(self, keys: Tensor) -> Tensor:
        """Add empty voxels for new, distinct keys, and return their rows."""
        start, end = self._size, self._size + len(keys)
        for name, column in self._columns.items():
            if end > len(column):
                self._columns[name] = column.new_empty((2 * end, *column.shape[1:]))
                self._columns[name][:start] = column[:start]
            self._columns[name][start:end] = 0
        self._columns["key"][start:end] = keys
        self._size = end
        rows = torch.arange(start, end, device=self.device)
        self._index.add(keys, rows)
        return rows

    def remove(self, unwanted: Tensor) -> None:
        """Drop the voxels of a mask. The last rows fill the holes, so few features move."""
        size = self._size - int(unwanted.sum())
        if size == self._size:
            return
        holes, movers = unwanted[:size].nonzero()[:, 0], (~unwanted[size:]).nonzero()[:, 0] + size
        for column in self._columns.values():
            column[holes] = column[movers]
        self._size = size
        self.reindex()

    def adopt(self, columns: dict[str, Tensor]) -> None:
        """Replace the contents with whole columns."""
        self._size = len(columns["key"])
        self._columns = {name: columns[name].to(self.device) for name in column_layout(self.dimension)}
        for name, (dtype, _) in _DERIVED.items():
            self._columns[name] = torch.full((self._size,), UNLABELLED, dtype=dtype, device=self.device)
        self.reindex()

    def features(self, rows: Tensor) -> Tensor:
        """Unit features: the refined ones, or the fused ones where there are none yet."""
        features = self["refined"].index_select(0, rows).float()
        raw = (~self["is_refined"][rows]).nonzero()[:, 0]
        features[raw] = self["fused"][rows[raw]].float()
        return features.div_(features.norm(dim=1, keepdim=True).clamp_(min=1e-12))

    def set_refined(self, rows: Tensor, features: Tensor, support: Tensor) -> None:
        largest = torch.maximum(features.amax(dim=1), -features.amin(dim=1)).clamp_(min=1e-12)
        self["refined"].index_copy_(0, rows, features.mul_(127 / largest[:, None]).round_().to(torch.int8))
        self["support"][rows] = support.half()
        self["is_refined"][rows] = True
        self["is_stale"][rows] = False
        self["label"][rows] = UNLABELLED

    def reindex(self) -> None:
        self._index = KeyIndex()
        self._index.add(self["key"], torch.arange(self._size, device=self.device))

    def move_to(self, device: torch.device) -> None:
        if device != self.device:
            self.device = device
            self.adopt({name: self[name] for name in self._columns})
