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


class ClipText:
    def __init__(self, model: Any, tokenizer: Any, fingerprint: str) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._folder = platformdirs.user_cache_path("geoze") / fingerprint
        self._vector = functools.lru_cache(maxsize=8192)(self._recall_or_compute)

    def encode(self, texts: Sequence[str], remember: bool) -> Tensor:
        return torch.stack([self._vector(text, remember) for text in texts])

    def _recall_or_compute(self, text: str, remember: bool) -> Tensor:
        prompts = [prompt.format(text) for prompt in PROMPTS]
        path = self._folder / f"{hashlib.sha256(ascii(prompts).encode()).hexdigest()[:32]}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):
            return torch.from_numpy(np.load(path)).to(self._model.text_projection.device)
        vector = self._compute(prompts)
        if remember:
            with contextlib.suppress(GeozeError), replacing(path) as partial:  # a read-only home only costs time
                np.save(partial, vector.cpu().numpy())
        return vector

    def _compute(self, prompts: list[str]) -> Tensor:
        model, tokens = self._model, self._tokenizer(prompts)
        ends = tokens.argmax(dim=1)
        # Attention is causal, so the padding after the longest prompt changes nothing but the time.
        length = int(ends.max()) + 1
        x = (
            model.token_embedding(tokens[:, :length].to(model.text_projection.device))
            + model.positional_embedding[:length]
        )
        x = model.transformer(x, attn_mask=model.attn_mask[:length, :length])
        vectors = F.normalize(model.ln_final(x[torch.arange(len(x)), ends]) @ model.text_projection, dim=1)
        return F.normalize(vectors.mean(dim=0), dim=0)
