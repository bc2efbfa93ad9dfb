"""LSeg's image network (Li et al. 2022): a ViT-L/16 under a DPT head. Its weights are named as in the original."""

from __future__ import annotations

from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH, DIMENSION = 16, 512
_WIDTH, _HEAD_WIDTH, _TRAINED_GRID = 1024, 256, 24
# The blocks that feed the head, and the channels that each is reduced to.
_TAPS = {5: 256, 11: 512, 17: 1024, 23: 1024}


class LSegNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        resampling = [
            nn.ConvTranspose2d(256, 256, 4, stride=4),
            nn.ConvTranspose2d(512, 512, 2, stride=2),
            nn.Identity(),
            nn.Conv2d(1024, 1024, 3, stride=2, padding=1),
        ]
        self.pretrained: Any = nn.ModuleDict({"model": timm.create_model("vit_large_patch16_384")})
        self.scratch: Any = nn.ModuleDict({"head1": nn.Conv2d(_HEAD_WIDTH, DIMENSION, 1)})
        for level, (channels, resample) in enumerate(zip(_TAPS.values(), resampling, strict=True), 1):
            readout = nn.ModuleDict({"project": nn.Sequential(nn.Linear(2 * _WIDTH, _WIDTH), nn.GELU())})
            stages = {"0": readout, "3": nn.Conv2d(_WIDTH, channels, 1), "4": resample}
            self.pretrained[f"act_postprocess{level}"] = nn.ModuleDict(stages)
            self.scratch[f"layer{level}_rn"] = nn.Conv2d(channels, _HEAD_WIDTH, 3, padding=1, bias=False)
            self.scratch[f"refinenet{level}"] = nn.ModuleDict(
                {
                    "resConfUnit1": _Residual(),
                    "resConfUnit2": _Residual(),
                    "out_conv": nn.Conv2d(_HEAD_WIDTH, _HEAD_WIDTH, 1),
                }
            )

    def forward(self, pixels: Tensor) -> Tensor:
        """From (1, 3, H, W), in multiples of 32, to (1, 512, H / 4, W / 4).

        The original doubles the size once more. Only linear layers follow that, so it can as well be left for last.
        """
        path = None
        for level, tapped in reversed(list(enumerate(self._tapped(pixels), 1))):
            fusion, skip = self.scratch[f"refinenet{level}"], self.scratch[f"layer{level}_rn"](tapped)
            path = skip if path is None else doubled(path) + fusion["resConfUnit1"](skip)
            path = fusion["out_conv"](fusion["resConfUnit2"](path))
        return self.scratch["head1"](path)

    def _tapped(self, pixels: Tensor) -> list[Tensor]:
        vit, grid = self.pretrained["model"], (pixels.shape[2] // PATCH, pixels.shape[3] // PATCH)
        trained = vit.pos_embed[:, 1:].mT.unflatten(2, (_TRAINED_GRID, _TRAINED_GRID))
        patches = vit.patch_embed.proj(pixels) + F.interpolate(trained, grid, mode="bilinear")
        tokens = torch.cat([vit.cls_token + vit.pos_embed[:, :1], patches.flatten(2).mT], dim=1)
        tapped: list[Tensor] = []
        for index, block in enumerate(vit.blocks):
            tokens = block(tokens)
            if index in _TAPS:
                stages = self.pretrained[f"act_postprocess{len(tapped) + 1}"]
                with_class = torch.cat([tokens[:, 1:], tokens[:, :1].expand_as(tokens[:, 1:])], dim=2)
                tapped.append(stages["4"](stages["3"](stages["0"]["project"](with_class).mT.unflatten(2, grid))))
        return tapped


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(_HEAD_WIDTH, _HEAD_WIDTH, 3, padding=1, bias=False) for _ in range(2))
        self.bn1, self.bn2 = (nn.BatchNorm2d(_HEAD_WIDTH) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bn2(self.conv2(self.bn1(self.conv1(x.relu())).relu()))


def doubled(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
