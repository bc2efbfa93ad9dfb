"""Anchors: the modes of the features and descriptors together (equation 2), and projection onto them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

# Bounds that keep mean shift's cost fixed, whatever the size of the map.
_SEEDS, _SAMPLES = 128, 512
_BANDWIDTH_NEIGHBOUR = 16
_LEAST_BANDWIDTH = 1e-3
_ROWS = 4096


@dataclass
class Anchors:
    features: Tensor
    descriptors: Tensor
    bandwidths: tuple[Tensor, Tensor]  # cosine distances

    def closeness(self, features: Tensor, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        """Cosines of unit features to every anchor, and the logarithm of the joint kernel."""
        cosines = features @ self.features.T
        return cosines, cosines / self.bandwidths[0] + descriptors @ (self.descriptors.T / self.bandwidths[1])


def find_anchors(features: Tensor, descriptors: Tensor, usable: Tensor, iterations: int) -> Anchors:
    """Among the `usable` rows. Features have unit length."""
    samples = _thin(usable.nonzero()[:, 0], _SAMPLES)
    features, descriptors = features[samples], descriptors[samples]
    anchors = Anchors(
        _thin(features, _SEEDS), _thin(descriptors, _SEEDS), (_bandwidth(features), _bandwidth(descriptors))
    )
    for _ in range(iterations):
        logits = anchors.closeness(features, descriptors)[1].T
        kernel = (logits - logits.amax(dim=1, keepdim=True)).clamp_(min=-30).exp_()  # denormals are slow
        anchors.features = F.normalize(kernel @ features, dim=1)
        anchors.descriptors = F.normalize(kernel @ descriptors, dim=1)

    rank = anchors.closeness(features, descriptors)[1].logsumexp(dim=0).argsort(stable=True).argsort()
    near = 1 - anchors.features @ anchors.features.T < anchors.bandwidths[0] / 2
    near &= 1 - anchors.descriptors @ anchors.descriptors.T < anchors.bandwidths[1] / 2
    modes = ~(near & (rank > rank[:, None])).any(dim=1)
    return Anchors(anchors.features[modes], anchors.descriptors[modes], anchors.bandwidths)


def project(features: Tensor, descriptors: Tensor, anchors: Anchors, reach: float) -> Tensor:
    """Replace each feature, in place, by its anchor. One with no anchor within `reach` is something rare, and stays."""
    for part, shapes in zip(features.split(_ROWS), descriptors.split(_ROWS), strict=True):
        cosines, logits = anchors.closeness(part, shapes)
        best = logits.argmax(dim=1)
        moved = (1 - cosines.gather(1, best[:, None])[:, 0] <= reach).nonzero()[:, 0]
        part[moved] = anchors.features[best[moved]]
    return features


def _thin(rows: Tensor, most: int) -> Tensor:
    return rows[:: math.ceil(len(rows) / most)].contiguous()


def _bandwidth(vectors: Tensor) -> Tensor:
    cosines = _thin(vectors, _SEEDS) @ vectors.T
    neighbour = cosines.topk(min(_BANDWIDTH_NEIGHBOUR + 1, len(vectors))).values[:, -1]
    return torch.clamp(1 - neighbour.mean(), min=_LEAST_BANDWIDTH)
