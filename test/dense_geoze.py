"""The equations of docs/method.md with dense NumPy matrices and no regard for speed."""

from types import SimpleNamespace

import numpy as np


def unit(x):
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


def rows_to_one(matrix):
    return matrix / matrix.sum(axis=1, keepdims=True)


def sinkhorn(logits, mask, iterations, column_mass=1.0):
    logits = np.where(mask, logits, -np.inf)
    plan = rows_to_one(mask * np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30)))
    for _ in range(iterations):
        plan = rows_to_one(plan * column_mass / plan.sum(axis=0))
    return plan


def cost(a, b, config):
    line = b.points[None] - a.points[:, None]
    length = np.linalg.norm(line, axis=2)
    over, under = np.einsum("ijk,ik->ij", line, a.normals), np.einsum("ijk,jk->ij", line, b.normals)
    return (
        config.colour_weight * np.linalg.norm(a.colours[:, None] - b.colours, axis=2)
        + config.normal_weight * (1 - a.normals @ b.normals.T)
        + config.plane_weight * np.maximum(abs(over), abs(under))
        + config.concavity_weight * np.maximum(over - under, 0) / np.maximum(length, 0.5)
        + config.fpfh_weight * (1 - a.descriptors @ b.descriptors.T)
    )


def touching(cells):
    return abs(cells[:, None] - cells).max(axis=2) <= 1


def bandwidth(x):
    return max(1 - np.sort(x @ x.T, axis=1)[:, -min(17, len(x))].mean(), 1e-3)


def geoze(cells, voxels, features, config):
    """A feature for each voxel, from one for each voxel that is the same throughout a cell.

    For at most 128 superpoints, where mean shift takes all of them as seeds and samples.
    """
    size, rounds = config.cell_size, config.sinkhorn_iterations

    # Superpoints, equation 1.
    seeds, first = np.unique(cells // size, axis=0, return_index=True)
    assert len(seeds) <= 128
    candidate = (abs(voxels.points[:, None] / size - (seeds + 0.5)) < 1).all(axis=2)
    plan = (cells[:, None] // size == seeds).all(axis=2).astype(float)
    homogeneity = (1 + np.linalg.norm(features[first], axis=1)) / 2
    for _ in range(config.superpoint_iterations + 1):
        shares, sizes = rows_to_one((plan + 1e-12 * candidate).T), plan.sum(axis=0)
        supers = SimpleNamespace(**{name: shares @ values for name, values in vars(voxels).items()})
        supers.normals, supers.descriptors = unit(supers.normals), unit(supers.descriptors)
        transport = cost(voxels, supers, config) + 4 / size * np.linalg.norm(
            voxels.points[:, None] - supers.points, axis=2
        )
        plan = sinkhorn(-transport, candidate, rounds, homogeneity)

    def weights(costs, mask, targets, sources):
        visual = (
            sinkhorn(config.feature_weight * unit(targets) @ unit(sources).T, mask, rounds)
            if config.feature_weight
            else 1
        )
        return rows_to_one(sinkhorn(-costs, mask, rounds) * visual)

    def mix(own, gathered):
        return (1 - config.blend) * own + config.blend * gathered

    # Superpoint to point, equation 4.
    owners = weights(transport, candidate, features, features[first]).argmax(axis=1)
    # Local aggregation, equation 3.
    if config.local_aggregation:
        features = mix(features, weights(cost(voxels, voxels, config), touching(cells), features, features) @ features)
    # Global aggregation.
    pooled = shares @ features
    among = rows_to_one(weights(cost(supers, supers, config), touching(seeds), pooled, pooled) * np.sqrt(sizes + 1e-3))
    for _ in range(config.global_iterations):
        pooled = mix(pooled, among @ pooled)
    if not config.anchor_iterations:
        return unit(pooled)[owners]

    # Anchors, equation 2.
    f, g = unit(pooled), supers.descriptors
    width_f, width_g, anchor_f, anchor_g = bandwidth(f), bandwidth(g), f, g

    def kernel(f, g):
        return np.exp((f @ anchor_f.T - 1) / width_f) * np.exp((g @ anchor_g.T - 1) / width_g)

    for _ in range(config.anchor_iterations):
        means = rows_to_one(kernel(f, g).T)
        anchor_f, anchor_g = unit(means @ f), unit(means @ g)
    by_density = np.argsort(kernel(f, g).sum(axis=0), kind="stable")
    near = (1 - anchor_f @ anchor_f.T < width_f / 2) & (1 - anchor_g @ anchor_g.T < width_g / 2)
    kept = [index for place, index in enumerate(by_density) if not near[index, by_density[place + 1 :]].any()]
    anchor_f, anchor_g = anchor_f[kept], anchor_g[kept]
    # Anchor projection.
    best = anchor_f[kernel(f, g).argmax(axis=1)]
    return np.where(1 - (f * best).sum(axis=1, keepdims=True) <= config.anchor_reach, best, f)[owners]
