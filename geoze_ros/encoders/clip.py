"""An open_clip model as a dense encoder."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geoze_ros.config import Config
from geoze_ros.device import choose_precision
from geoze_ros.encoders.blocks import float_type
from geoze_ros.encoders.clip_text import ClipText
from geoze_ros.encoders.clip_vision import ClipVision
from geoze_ros.encoders.guide import Guide
from geoze_ros.errors import GeozeError, one_line


class ClipEncoder:
    def __init__(self, config: Config, device: torch.device) -> None:
        precision = choose_precision(config.precision, device)
        model, tokenizer = _load(config.model, config.pretrained)
        projections = model.visual.proj.detach().numpy().tobytes() + model.text_projection.detach().numpy().tobytes()
        self.fingerprint = hashlib.sha256(config.model.encode() + projections).hexdigest()[:16]
        self.dimension: int = model.visual.proj.shape[1]
        model.to(device).eval().requires_grad_(False)
        self._vision = ClipVision(model.visual, precision)
        self._text = ClipText(model, tokenizer, self.fingerprint, precision)
        self._tiles = config.tiles
        self._guide = Guide(config.guide, device, float_type(precision)) if config.guide else None

    def encode_image(self, image: np.ndarray, size: int) -> Tensor:
        pixels = self._vision.pixels(image, size)
        features = self._vision.features(pixels)
        if self._tiles:
            features = F.normalize(features + self._vision.tiled_features(pixels), dim=-1)
        return self._guide.smooth(image, features) if self._guide else features

    def encode_text(self, texts: Sequence[str], remember: bool = False) -> Tensor:
        return self._text.encode(texts, remember)


class _WithoutRandomWeights(torch.overrides.TorchFunctionMode):
    """Drawing weights that the checkpoint then replaces takes longer than all the rest of loading."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def _load(name: str, pretrained: str) -> tuple[Any, Any]:
    import open_clip  # takes seconds, and code that brings its own encoder does not need it

    if not pretrained and ":" not in name:
        raise GeozeError(f"model {name} has no weights: set `pretrained` to a tag such as openai, or to a file")
    logging.disable(logging.ERROR)  # open_clip and the hub client log at length what they then raise
    try:
        with _WithoutRandomWeights():
            model = open_clip.create_model(name, pretrained=pretrained or None, require_pretrained=True)
        tokenizer = open_clip.get_tokenizer(name)
    except Exception as error:  # hub, network, file and checkpoint errors share no base class
        raise GeozeError(
            f"cannot load model {name} with weights {pretrained!r}: check `model` and `pretrained`, "
            f"and connect to huggingface.co once for the download ({one_line(error)})"
        ) from error
    finally:
        logging.disable(logging.NOTSET)
    vision = model.visual
    plain_vit = isinstance(vision, open_clip.transformer.VisionTransformer) and vision.attn_pool is None
    if not (
        isinstance(model, open_clip.CLIP)
        and plain_vit
        and (vision.pool_type, model.text_pool_type) == ("tok", "argmax")
        and model.attn_mask is not None
        and all(
            type(block) is open_clip.transformer.ResidualAttentionBlock and isinstance(block.ls_1, torch.nn.Identity)
            for block in (*vision.transformer.resblocks, *model.transformer.resblocks)
        )
    ):
        raise GeozeError(
            f"model {name} has no patch features that match its text: set `model` to a CLIP ViT such as ViT-B-16"
        )
    return model, tokenizer
