"""Images to patch features, and text to vectors in the same space."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from torch import Tensor


class Encoder(Protocol):
    dimension: int
    fingerprint: str  # equal for two encoders whose features can share a map

    def encode_image(self, image: np.ndarray, size: int) -> Tensor:
        """Unit float32 features (rows, columns, dimension) of equal patches that span an RGB image.

        `size` is the short side, in pixels, at which to look at it.
        """

    def encode_text(self, texts: Sequence[str], remember: bool = False) -> Tensor:
        """Unit float32 vectors (len(texts), dimension), one for each name of a thing.

        `remember` allows keeping them on disk. Vocabularies do; queries leave no trace.
        """
