"""Sharper borders from a self-supervised ViT: patches that it finds alike share their features."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geoze_ros.encoders.clip_model import loading
from geoze_ros.encoders.pixels import grid_shape, model_input

_FINER = 1.43
_SHARPNESS = 14.0


class Guide:
    def __init__(self, name: str, device: torch.device, precision: torch.dtype) -> None:
        import timm

        with loading(name, "that it names a timm ViT"):
            self._model: Any = timm.create_model(name, pretrained=True, dynamic_img_size=True)
        self._model.to(device, precision).eval().requires_grad_(False)

    def smooth(self, image: np.ndarray, features: Tensor) -> Tensor:
        """`features` of an image, on a finer grid."""
        model, grid = self._model, grid_shape(image, _FINER * min(features.shape[:2]))
        pixels = model_input(image, grid, model.patch_embed.patch_size[0], model.pretrained_cfg, model.pos_embed)
        tokens = F.normalize(model.forward_features(pixels)[0, model.num_prefix_tokens :].float(), dim=1)
        values = F.interpolate(features.permute(2, 0, 1)[None], grid, mode="bilinear")[0].flatten(1).T
        return F.normalize((_SHARPNESS * tokens @ tokens.T).softmax(dim=1) @ values, dim=1).unflatten(0, grid)
