"""GeoZe on one set of voxels, stage by stage. docs/method.md lists where it departs from the paper."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from geoze_ros.config import Config
from geoze_ros.mapping.keys import unpack
from geoze_ros.refine import aggregation, anchors, gravity
from geoze_ros.refine.graph import Graph
from geoze_ros.refine.superpoints import find_superpoints
from geoze_ros.refine.surface import Surface


@dataclass
class Voxels:
    """Float32 rows in the order of their sorted keys."""

    keys: Tensor
    positions: Tensor  # metres from the corner of cell (0, 0, 0)
    colours: Tensor  # RGB, 0 to 255
    to_sensor: Tensor
    features: Tensor


def geoze(voxels: Voxels, config: Config) -> tuple[Tensor, Tensor]:
    """The refined features, and gravity's support for each of `gravity.KINDS`. Normalises `voxels.features`."""
    cells = unpack(voxels.keys)
    neighbours = Graph.of_cells(voxels.keys)
    surface = Surface.of_voxels(neighbours, voxels.positions / config.voxel_size, voxels.colours, voxels.to_sensor)
    features = voxels.features.div_(voxels.features.norm(dim=1, keepdim=True).clamp_(min=1e-12))

    superpoints = find_superpoints(cells, surface, features, config)
    features = aggregation.aggregate_locally(neighbours, surface, features, config)
    pooled = superpoints.members.multiply(superpoints.shares, features)
    aggregated = aggregation.aggregate_globally(superpoints, pooled, config)
    features = aggregation.spread_to_voxels(superpoints, aggregated, features, config)
    if config.anchor_iterations:
        modes = anchors.find_anchors(aggregated, superpoints.surface.descriptors, config.anchor_iterations)
        features = anchors.project(features, surface.descriptors, modes, config.anchor_reach)

    support = gravity.support(superpoints, surface.normals, config)
    return features, superpoints.candidates.multiply(superpoints.candidates.sinkhorn(-superpoints.cost, 0), support)
