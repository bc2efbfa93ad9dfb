"""The transformer blocks of open_clip's towers, for inference in any precision."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from geoze_ros.encoders.linear import linear

_QUICK_GELU = 1.702
# Neither SiLU nor GELU goes below this.
_ACTIVATION_FLOOR = -0.28


def float_type(precision: torch.dtype) -> torch.dtype:
    """What passes between the layers."""
    return precision if precision.is_floating_point else torch.float32


def has_plain_blocks(tower: Any) -> bool:
    """Whether `Block` can run a tower's."""
    blocks = getattr(getattr(tower, "transformer", None), "resblocks", [None])
    return all(
        type(block).__name__ == "ResidualAttentionBlock" and isinstance(block.ls_1, torch.nn.Identity)
        for block in blocks
    )


class Block:
    def __init__(self, source: Any, precision: torch.dtype) -> None:
        attention, mlp = source.attn, source.mlp
        self._heads = attention.num_heads
        self._norms = source.ln_1.to(float_type(precision)), source.ln_2.to(float_type(precision))
        # QuickGELU is SiLU between two scalings, which the layers around it absorb.
        quick = type(mlp.gelu).__name__ == "QuickGELU"
        self._activation: Callable[[Tensor], Tensor]
        gain, self._activation = (_QUICK_GELU, functools.partial(F.silu, inplace=True)) if quick else (1.0, mlp.gelu)
        self._in = linear(attention.in_proj_weight, attention.in_proj_bias, precision)
        self._out = linear(attention.out_proj.weight, attention.out_proj.bias, precision)
        self._up = linear(mlp.c_fc.weight * gain, mlp.c_fc.bias * gain, precision)
        self._down = linear(mlp.c_proj.weight / gain, mlp.c_proj.bias, precision, _ACTIVATION_FLOOR)

    def __call__(self, tokens: Tensor) -> Tensor:
        return self.finish(tokens, self.attend(*self.split(tokens)))

    def split(self, tokens: Tensor) -> Tensor:
        """Queries, keys and values of (batch, tokens, width), as (3, batch, heads, tokens, width / heads)."""
        return self._in(self._norms[0](tokens)).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._out(F.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).flatten(2))

    def finish(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = attended.add_(tokens)
        return self._down(self._activation(self._up(self._norms[1](tokens)))).add_(tokens)
