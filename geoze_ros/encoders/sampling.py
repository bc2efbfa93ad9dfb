"""Reads a feature grid between its patches."""

from __future__ import annotations

import torch
from torch import Tensor


def bilinear_taps(spots: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """The four patches of a grid around each spot, and their weights."""
    height, width = grid.shape[:2]
    x, y = (spots[:, 0] * width - 0.5).clamp(0, width - 1), (spots[:, 1] * height - 0.5).clamp(0, height - 1)
    left, top = x.long(), y.long()
    right, bottom = (left + 1).clamp(max=width - 1), (top + 1).clamp(max=height - 1)
    x, y = x - left, y - top
    taps = torch.stack([top * width + left, top * width + right, bottom * width + left, bottom * width + right], dim=1)
    return taps, torch.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], dim=1)
