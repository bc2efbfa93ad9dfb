"""The paper's three aggregations. They share one rule for their weights and differ in their graph."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from geoze_ros.config import Config
from geoze_ros.refine.graph import Graph
from geoze_ros.refine.superpoints import Superpoints
from geoze_ros.refine.surface import Surface, contrast


def aggregate_locally(graph: Graph, voxels: Surface, features: Tensor, config: Config) -> Tensor:
    """Among neighbouring voxels (equation 3)."""
    weights = _weights(graph, contrast(graph, voxels, voxels, config), features, features, config)
    return _mix(features, graph.multiply(weights, features), config)


def aggregate_globally(superpoints: Superpoints, features: Tensor, config: Config) -> Tensor:
    """Among adjacent superpoints. Repeating it carries evidence across a whole surface, but not over its border."""
    graph, surface = superpoints.adjacent, superpoints.surface
    weights = _weights(graph, contrast(graph, surface, surface, config), features, features, config)
    weights = graph.normalised(weights * (superpoints.sizes + 1e-3).sqrt()[graph.columns])
    for _ in range(config.global_iterations):
        features = _mix(features, graph.multiply(weights, features), config)
    return features


def spread_to_voxels(superpoints: Superpoints, pooled: Tensor, features: Tensor, config: Config) -> Tensor:
    """From superpoints back to their voxels (equation 4)."""
    weights = _weights(superpoints.candidates, superpoints.cost, features, pooled, config)
    return _mix(features, superpoints.candidates.multiply(weights, pooled), config)


def _weights(graph: Graph, cost: Tensor, targets: Tensor, sources: Tensor, config: Config) -> Tensor:
    weights = graph.sinkhorn(-cost, config.sinkhorn_iterations)
    if not config.feature_weight:
        return weights
    similarity = graph.dots(F.normalize(targets, dim=1), F.normalize(sources, dim=1))
    return graph.normalised(weights * graph.sinkhorn(config.feature_weight * similarity, config.sinkhorn_iterations))


def _mix(own: Tensor, gathered: Tensor, config: Config) -> Tensor:
    return gathered if config.blend == 1 else gathered.lerp_(own, 1 - config.blend)
