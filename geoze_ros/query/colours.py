"""A colour for each word."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import cv2
import numpy as np

_CANDIDATES = 64


def label_colours(names: Sequence[str]) -> np.ndarray:
    """(N, 3) uint8. A word keeps its own colour unless an earlier word's is too like it."""
    wanted_distance = 110 / max(len(names), 8) ** 0.45
    colours, taken = np.zeros((len(names), 3), np.uint8), np.zeros((len(names), 3))
    for index, name in enumerate(names):
        candidates = np.random.RandomState(zlib.crc32(name.encode())).randint(40, 256, (_CANDIDATES, 3))
        lab = cv2.cvtColor(candidates[None].astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
        distances = np.linalg.norm(lab[:, None] - taken[:index], axis=2).min(axis=1, initial=wanted_distance)
        colours[index], taken[index] = candidates[distances.argmax()], lab[distances.argmax()]
    return colours
