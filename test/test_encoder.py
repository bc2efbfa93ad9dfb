"""The real CLIP weights."""

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from skimage import data
from world import looking

from geoze_ros import Camera, Config, Frame, GeozeError, Scene
from geoze_ros.encoders.clip import ClipEncoder
from geoze_ros.encoders.clip_text import PROMPTS

CPU = torch.device("cpu")
CAT_AND_COFFEE = np.hstack([data.chelsea()[:, 75:375], data.coffee()[20:320, 140:440]])


def test_text_equals_open_clips_own(clip):
    model = open_clip.create_model(Config.model, pretrained=Config.pretrained).eval()
    text = "a very {odd} blue teapot"
    with torch.no_grad():
        vectors = model.encode_text(open_clip.tokenize([prompt.format(text) for prompt in PROMPTS]), normalize=True)
    torch.testing.assert_close(
        clip.encode_text([text])[0].cpu(), F.normalize(vectors.mean(0), dim=0), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("settings", [{"precision": "fp32"}, {"precision": "bf16"}, "accurate"])
def test_patches_match_the_text_of_what_they_show(settings):
    encoder = ClipEncoder(Config.load(settings), CPU)
    features = encoder.encode_image(CAT_AND_COFFEE, 160)
    assert features.dtype == torch.float32 and features.shape[1] == pytest.approx(2 * features.shape[0], abs=1)
    left, right = (
        (features @ encoder.encode_text(["cat", "cup of coffee", "car", "tree"]).T).argmax(dim=2).chunk(2, dim=1)
    )
    assert (left == 0).float().mean() > 0.85 and (right == 1).float().mean() > 0.85


def test_only_vocabularies_are_kept_on_disk_and_a_bad_cache_is_harmless(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    encoder = ClipEncoder(Config(), CPU)
    encoder.encode_text(["a private query"])
    expected = encoder.encode_text(["../chair"], remember=True)
    (file,) = (tmp_path / "geoze").rglob("*.npy")
    torch.testing.assert_close(encoder.encode_text(["../chair"]), expected)
    file.write_bytes(file.read_bytes()[:200])
    torch.testing.assert_close(ClipEncoder(Config(), CPU).encode_text(["../chair"]), expected)


@pytest.mark.parametrize("kind", ["brick", "painted"])
def test_a_map_of_one_wall_is_a_wall(clip, kind):
    random = np.random.default_rng(0)
    grey = (
        data.brick()
        if kind == "brick"
        else (np.linspace(170, 200, 512) + random.normal(0, 2, (512, 512))).astype(np.uint8)
    )
    scene = Scene(Config(), clip)
    camera = Camera(512, 512, 500.0, 500.0, 255.5, 255.5)
    scene.integrate(
        Frame.from_rgbd(np.dstack([grey] * 3), np.full((512, 512), 2.02, np.float32), camera, looking(pitch=0))
    )
    scene.refine()
    cloud = scene.label()
    assert (cloud.labels == cloud.names.index("wall")).mean() > 0.95
    assert scene.query("chair") == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "ViT-X"}, "check `model`"),
        ({"pretrained": "missing.pt"}, "check `model` and `pretrained`"),
        ({"pretrained": ""}, "has no weights"),
        ({"precision": "int3"}, "set it to one of"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_a_model_that_cannot_load_says_so(settings, cause):
    with pytest.raises(GeozeError, match=cause):
        Scene(Config(**settings))
