import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from world import ColourEncoder, looking, rgbd

from geoze_ros import Config, Scene
from geoze_ros.encoders.linear import linear


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("presets", [[], ["paper"]])
def test_cuda_maps_as_the_cpu_does(presets):
    results = []
    for device in ("cpu", "cuda"):
        scene = Scene(
            Config.load(*presets, {"device": device, "labels": "floor, wall, crate"}), ColourEncoder(device, 0.3)
        )
        for yaw in (0, 0.3):
            scene.integrate(rgbd(looking(yaw=yaw)))
            scene.refine()
        results.append((scene.label(), scene.query("crate")[0]))
    (cpu, cpu_match), (cuda, cuda_match) = results
    distances, nearest = KDTree(cuda.positions).query(cpu.positions)
    assert ((distances < 1e-3) & (cpu.labels == cuda.labels[nearest])).mean() > 0.99
    np.testing.assert_allclose(cpu_match.center, cuda_match.center, atol=0.02)


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="no int8 on this CPU")
@pytest.mark.parametrize("floor", [None, -0.28])
def test_int8_holds_small_tokens_beside_huge_ones_and_does_not_overflow(floor):
    random = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(shape, generator=random) for shape in ((32, 256), (32,), (1, 20, 256)))
    weight[0], x[0, 0], x[0, 1] = 1, 3, 1000 * x[0, 1]
    x = x.clamp(min=floor or -1e9)
    expected = x.double() @ weight.double().T + bias
    errors = (linear(weight, bias, torch.int8, floor)(x.clone()) - expected).norm(dim=2) / expected.norm(dim=2)
    assert errors.max() < 0.03
