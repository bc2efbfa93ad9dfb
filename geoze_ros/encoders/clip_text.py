"""Words to CLIP vectors: a mean over prompts, remembered in memory and on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import platformdirs
import torch
import torch.nn.functional as F
from torch import Tensor

from geoze_ros.encoders.blocks import Block
from geoze_ros.errors import GeozeError
from geoze_ros.files import replacing

PROMPTS = (
    "a photo of a {}.",
    "a blurry photo of a {}.",
    "a dark photo of the {}.",
    "a bad photo of the {}.",
    "a photo of many {}.",
    "a cropped photo of a {}.",
    "a snapshot of a {}.",
    "a video frame of a {}.",
    "a {} in a room.",
    "a {} in a street.",
    "a rendering of a {}.",
    "a drawing of the {}.",
    "a toy {}.",
    "a photo of my {}.",
    "a photo of the dirty {}.",
    "a bright photo of a {}.",
)
_LEADS = [prompt.partition("{}")[0] for prompt in PROMPTS]


class ClipText:
    """Attention is causal, so the words before the name are the same for every text, and are worked out once."""

    def __init__(self, model: Any, tokenizer: Any, fingerprint: str, precision: torch.dtype) -> None:
        # Half precision would be no faster for so few tokens.
        precision = torch.float32 if precision.is_floating_point else precision
        self._blocks = [Block(block, precision) for block in model.transformer.resblocks]
        self._tokenizer, self._embedding, self._positions = tokenizer, model.token_embedding, model.positional_embedding
        self._norm, self._projection = model.ln_final, model.text_projection
        self._folder = platformdirs.user_cache_path("geoze") / f"{fingerprint}-{precision}"
        self._vector = functools.lru_cache(maxsize=8192)(self._recall_or_compute)

    def encode(self, texts: Sequence[str], remember: bool) -> Tensor:
        return torch.stack([self._vector(text, remember) for text in texts])

    def _recall_or_compute(self, text: str, remember: bool) -> Tensor:
        prompts = [prompt.format(text) for prompt in PROMPTS]
        path = self._folder / f"{hashlib.sha256(ascii(prompts).encode()).hexdigest()[:32]}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):
            return torch.from_numpy(np.load(path)).to(self._projection.device)
        vector = self._compute(prompts)
        if remember:
            with contextlib.suppress(GeozeError), replacing(path) as partial:  # a read-only home only costs time
                np.save(partial, vector.cpu().numpy())
        return vector

    def _compute(self, prompts: list[str]) -> Tensor:
        tokens, (lead, lead_memory) = self._tokenizer(prompts), self._leads
        ends = tokens.argmax(dim=1, keepdim=True)
        rest = (torch.arange(tokens.shape[1]) <= ends) & ~lead
        states, _ = self._run(tokens, torch.cat([lead.nonzero(), rest.nonzero()]), lead_memory)
        vectors = F.normalize(self._norm(states[rest.sum(dim=1).cumsum(0) - 1]) @ self._projection, dim=1)
        return F.normalize(vectors.mean(dim=0), dim=0)

    @functools.cached_property
    def _leads(self) -> tuple[Tensor, list[Tensor]]:
        """Which places of each prompt come before the name, and their keys and values in each block."""
        tokens = self._tokenizer(_LEADS)
        lead = torch.arange(tokens.shape[1]) < tokens.argmax(dim=1, keepdim=True)
        return lead, self._run(tokens, lead.nonzero(), [])[1]

    def _run(self, tokens: Tensor, places: Tensor, memory: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """All prompts as one sequence without padding. `places` are (prompt, position), those in `memory` first."""
        device, known = self._projection.device, memory[0].shape[3] if memory else 0
        prompt, position = places.to(device).unbind(dim=1)
        mask = (prompt[known:, None] == prompt) & (position[known:, None] >= position)
        states = (self._embedding(tokens.to(device)[prompt, position]) + self._positions[position])[None, known:]
        remembered = []
        for index, block in enumerate(self._blocks):
            parts = block.split(states)
            remembered.append(torch.cat([memory[index], parts[1:]], dim=3) if memory else parts[1:])
            keys, values = remembered[-1]
            states = block.finish(states, block.attend(parts[0], keys, values, mask))
        return states[0], remembered
