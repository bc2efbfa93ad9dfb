"""Superpoints by optimal transport (equation 1 of the paper), between each voxel and the seeds around it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from geoze_ros.config import Config
from geoze_ros.mapping.keys import find, key_steps, pack
from geoze_ros.refine.graph import Graph
from geoze_ros.refine.surface import Surface, contrast

# Cost of lying one seed spacing from a superpoint.
_DISTANCE_WEIGHT = 4.0
# Keeps a superpoint that loses all its voxels in its place.
_LEAST_SHARE = 1e-12


@dataclass
class Superpoints:
    surface: Surface
    adjacent: Graph  # superpoint to superpoint
    candidates: Graph  # voxel to superpoint
    cost: Tensor  # of each candidate
    members: Graph  # superpoint to voxel
    shares: Tensor  # of each member; they sum to one for a superpoint
    sizes: Tensor  # in voxels


def find_superpoints(cells: Tensor, voxels: Surface, features: Tensor, config: Config) -> Superpoints:
    """`cells` are the voxels' integer coordinates, and `features` have unit length."""
    spacing = config.superpoint_size
    coarse = cells.div(spacing, rounding_mode="floor")
    seeds, home = pack(coarse).unique(return_inverse=True)
    corner = coarse - (voxels.points - coarse * spacing < spacing / 2).long()
    steps = key_steps(torch.cartesian_prod(*[torch.arange(2, device=cells.device)] * 3))
    candidates = Graph.from_table(find(seeds, steps[:, None] + pack(corner)).T, len(seeds))
    members, order = candidates.transposed()

    def pool(plan: Tensor) -> tuple[Tensor, Surface, Tensor]:
        shares = members.normalised(plan[order] + _LEAST_SHARE)
        surface = voxels.pooled(members, shares)
        return shares, surface, contrast(candidates, voxels, surface, config, _DISTANCE_WEIGHT / spacing)

    plan = (candidates.columns == home[candidates.rows]).float()
    shares, surface, cost = pool(plan)
    # The length of a mean of unit vectors is their mean cosine to it.
    homogeneity = (1 + members.multiply(shares, features).norm(dim=1)) / 2
    for _ in range(config.superpoint_iterations):
        plan = candidates.sinkhorn(-cost, config.sinkhorn_iterations, homogeneity)
        shares, surface, cost = pool(plan)
    return Superpoints(surface, Graph.of_cells(seeds), candidates, cost, members, shares, candidates.column_sums(plan))
