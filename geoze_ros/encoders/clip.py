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
from geoze_ros.encoders.clip_text import ClipText
from geoze_ros.encoders.clip_vision import patch_features, tiled_patch_features
from geoze_ros.encoders.guide import Guide
from geoze_ros.encoders.pixels import grid_shape, model_input
from geoze_ros.errors import GeozeError, one_line


class ClipEncoder:
    def __init__(self, config: Config, device: torch.device) -> None:
        precision = choose_precision(config.precision, device)
        model, tokenizer = _load(config.model, config.pretrained)
        projections = model.visual.proj.detach().numpy().tobytes() + model.text_projection.detach().numpy().tobytes()
        self.fingerprint = hashlib.sha256(config.model.encode() + projections).hexdigest()[:16]
        self.dimension: int = model.visual.proj.shape[1]
        model.to(device).eval().requires_grad_(False)
        self._vision = model.visual.to(precision)
        self._text = ClipText(model, tokenizer, self.fingerprint)
        self._tiles = config.tiles
        self._guide = Guide(config.guide, device, precision) if config.guide else None

    def encode_image(self, image: np.ndarray, size: int) -> Tensor:
        vision, patch = self._vision, self._vision.patch_size[0]
        pixels = model_input(image, grid_shape(image, size / patch), patch, vision.preprocess_cfg, vision.proj)
        features = patch_features(vision, pixels)[0]
        if self._tiles:
            features = F.normalize(features + tiled_patch_features(vision, pixels), dim=-1)
        return self._guide.smooth(image, features) if self._guide else features

    def encode_text(self, texts: Sequence[str], remember: bool = False) -> Tensor:
        return self._text.encode(texts, remember)


def _load(name: str, pretrained: str) -> tuple[Any, Any]:
    import open_clip  # takes seconds, and code that brings its own encoder does not need it

    if not pretrained and ":" not in name:
        raise GeozeError(f"model {name} has no weights: set `pretrained` to a tag such as openai, or to a file")
    logging.disable(logging.ERROR)  # open_clip and the hub client log at length what they then raise
    try:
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
        isinstance(model, open_clip.CLIP) and plain_vit and vision.pool_type == "tok" and model.attn_mask is not None
    ):
        raise GeozeError(
            f"model {name} has no patch features that match its text: set `model` to a CLIP ViT such as ViT-B-16"
        )
    return model, tokenizer
