"""What a map gives out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass
class LabelledCloud:
    """One point for each voxel, in the map frame."""

    positions: np.ndarray  # (N, 3) float64, metres
    labels: np.ndarray  # (N,) positions in `names`
    confidences: np.ndarray  # (N,) from 0 to 1
    colours: np.ndarray  # (N, 3) uint8, as the camera saw them
    names: tuple[str, ...]
    palette: np.ndarray  # (len(names), 3) uint8

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Match:
    """One answer to a query: a connected set of voxels and its box along the map's axes, in metres."""

    score: float
    center: tuple[float, ...]
    size: tuple[float, ...]
    voxels: int
