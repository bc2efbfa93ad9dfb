"""What each label looks like in this map: the mean feature of the voxels that are sure of it.

Text is a rough guide to a wall in this building; the walls already recognised are a better one.
"""

from __future__ import annotations

import torch
from torch import Tensor

from geoze_ros.mapping.store import VoxelStore
from geoze_ros.query.scores import LOGIT_SCALE, ROWS, Scorer

_SAMPLE = 60_000
# A prototype counts half when this many voxels are sure of it.
_HALF_TRUST = 50.0
# Differences well below this are noise, and are not scaled up: a map of one wall has no others.
_NOISE = 0.15
_LEAST_UNIFORMITY = 0.4


class Prototypes:
    def __init__(self, store: VoxelStore, scorer: Scorer) -> None:
        """Needs a refined voxel."""
        rows = store["is_refined"].nonzero()[:, 0]
        total = len(rows)
        rows = rows[store["key"][rows].argsort()[:: total // _SAMPLE + 1]]
        self._centre = torch.stack([store.features(part).sum(dim=0) for part in rows.split(ROWS)]).sum(dim=0) / len(
            rows
        )
        sums, counts = rows.new_zeros(1, 1), rows.new_zeros(1, 1)
        for part in rows.split(ROWS):
            features = store.features(part)
            sureness = (LOGIT_SCALE * scorer(store, part, features)).softmax(dim=1).clamp_(min=1e-6).square_().T
            sums = sums + sureness @ _soft_unit(features - self._centre)
            counts = counts + sureness.sum(dim=1, keepdim=True)
        means, trust = sums / counts, counts / (counts + _HALF_TRUST * len(rows) / total)
        # Scaled so that a typical member scores about one, whether its label is uniform or varied.
        self._directions = trust * _soft_unit(means) / means.norm(dim=1, keepdim=True).clamp(min=_LEAST_UNIFORMITY)

    def likeness(self, features: Tensor) -> Tensor:
        """From 0 to about 1, for each feature and label."""
        return (_soft_unit(features - self._centre) @ self._directions.T).clamp_(min=0)


def _soft_unit(vectors: Tensor) -> Tensor:
    return vectors / (vectors.norm(dim=1, keepdim=True).square() + _NOISE**2).sqrt()
