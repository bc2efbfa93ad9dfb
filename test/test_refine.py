from types import SimpleNamespace

import dense_geoze
import numpy as np
import pytest
import torch
from world import ROOM, looking, rgbd, shifted, truth

from geoze_ros import Config
from geoze_ros.mapping.keys import pack, unpack
from geoze_ros.refine import regions
from geoze_ros.refine.geoze import Voxels, geoze
from geoze_ros.refine.graph import Graph
from geoze_ros.refine.surface import Surface


def corner(seed, device="cpu"):
    """A rough floor meeting a rough wall, in voxels of 1 m, with noisy colours and features."""
    random = np.random.default_rng(seed)
    u, v = random.uniform(-7, 7, (2, 1500))
    points = np.where(u[:, None] > 0, np.stack([u, v, 0 * u], 1), np.stack([0 * u, v, -u], 1)) + random.normal(
        0, 0.3, (1500, 3)
    )
    cells, first = np.unique(np.floor(points).astype(int), axis=0, return_index=True)
    side = (u[first, None] > 0).astype(float)
    colours = 100 + 30 * side + random.normal(0, 3, (len(cells), 3))
    features = 1 + side * random.normal(size=16) + random.normal(0, 0.5, (len(cells), 16))
    columns = (points[first], colours, np.tile([0.7, 0, 0.7], (len(cells), 1)), features)
    return Voxels(
        pack(torch.tensor(cells, device=device)), *(torch.tensor(each, device=device).float() for each in columns)
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["paper"],
        ["paper", {"anchor_iterations": 0}],
        [{"feature_weight": 20, "blend": 0.7, "superpoint_size": 4, "anchor_reach": 0.002}],
    ],
)
def test_sparse_geoze_equals_the_dense_equations(seed, settings, device):
    config, voxels = Config.load(*settings, {"voxel_size": 1}), corner(seed)
    surface = Surface.of_voxels(Graph.of_cells(voxels.keys), voxels.positions, voxels.colours, voxels.to_sensor)
    arrays = SimpleNamespace(**{name: values.double().numpy() for name, values in vars(surface).items()})
    expected = dense_geoze.geoze(unpack(voxels.keys).numpy(), arrays, voxels.features.double().numpy(), config)
    found = geoze(corner(seed, device), config)[0].cpu().numpy()
    assert (np.abs(found - expected).max(axis=1) < 1e-3).mean() > 0.99  # a tie between anchors may break either way
    assert np.abs(expected - dense_geoze.unit(voxels.features.numpy())).mean() > 0.02


@pytest.mark.parametrize("seed", range(10))
def test_degenerate_clouds_keep_a_feature_they_all_share(seed):
    random = torch.Generator().manual_seed(seed)
    extent = torch.tensor([[1, 1, 1], [40, 1, 1], [9, 9, 1], [500, 500, 500], [3, 3, 3]][seed % 5])
    cells = (torch.rand(60, 3, generator=random) * extent).long().unique(dim=0) - 5
    feature, zeros = torch.nn.functional.normalize(torch.randn(8, generator=random), dim=0), torch.zeros(len(cells), 3)
    voxels = Voxels(pack(cells), (cells + 0.5) * 0.05, zeros, zeros, feature.repeat(len(cells), 1))
    features, support = geoze(voxels, Config.load(*["paper"][: seed // 5]))
    torch.testing.assert_close(features, feature.expand_as(features), atol=1e-4, rtol=0)
    assert (support.abs() <= 1.001).all()


def accuracy(scene):
    cloud = scene.label()
    return (cloud.labels == truth(cloud.positions)[0]).mean()


def test_refinement_removes_noise_and_never_feeds_on_itself(new_scene):
    scene = new_scene(noise=0.5)
    scene.integrate(rgbd())
    fused, raw = scene.voxels["fused"].clone(), accuracy(scene)
    scene.refine()
    assert raw < 0.8 and accuracy(scene) > 0.97
    refined = scene.voxels["refined"].clone()
    scene.voxels["is_stale"].fill_(True)
    scene.refine()
    assert torch.equal(scene.voxels["fused"], fused)
    assert ((scene.voxels["refined"].int() - refined).abs() <= 1).float().mean() > 0.999


def test_a_small_thing_on_a_large_surface_survives(new_scene):
    boxes = [*ROOM[:2], ("crate", (3.99, 0.0, 0.8), (4.02, 0.35, 1.15))]
    scene = new_scene(noise=0.05)
    scene.integrate(rgbd(boxes=boxes))
    scene.refine()
    (match,) = scene.query("crate")
    np.testing.assert_allclose(match.center, [4, 0.175, 0.975], atol=0.06)
    assert 25 <= match.voxels <= 90


def test_refining_step_by_step_touches_only_what_changed_and_agrees(new_scene, monkeypatch):
    stepwise, whole, counts = new_scene(noise=0.4), new_scene(noise=0.4), []
    for frame in [rgbd(), rgbd(moved_by=shifted(0, 20, 0)), rgbd(looking(yaw=0.5))]:
        stepwise.integrate(frame), whole.integrate(frame)
        stepwise.refine(counts.append)
    stepwise.refine(counts.append)
    assert (
        len(counts) == 3
        and counts[0] + counts[1] < len(whole) <= counts[1] + counts[2] * 1.5
        and counts[2] <= len(whole) - counts[1]
    )
    monkeypatch.setattr(regions, "_REGION_VOXELS", 3000)
    whole.refine(counts.append)
    assert sum(counts[3:]) == len(whole) and max(counts[3:]) <= 3000
    assert (stepwise.label().labels == whole.label().labels).mean() > 0.99
