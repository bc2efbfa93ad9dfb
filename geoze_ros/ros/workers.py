"""The node's threads, and their shares of the processor."""

from __future__ import annotations

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch


class Workers(NamedTuple):
    mapping: ThreadPoolExecutor
    encoding: ThreadPoolExecutor
    answering: ThreadPoolExecutor
    segmenting: ThreadPoolExecutor  # takes seconds, which no query should wait for


def start_workers() -> Workers:
    """The two that run the image encoder take whatever time the others leave."""
    # Every tensor operation gives up the interpreter lock, and by default waits 5 ms to have it back.
    sys.setswitchinterval(0.0005)
    cores = torch.get_num_threads()
    shares = (max(1, cores // 4), 0), (cores, 5), (max(1, cores // 2), 0), (cores, 5)
    pairs = zip(Workers._fields, shares, strict=True)
    return Workers(*(ThreadPoolExecutor(1, name, _take_share, share) for name, share in pairs))


def _take_share(cores: int, niceness: int) -> None:
    torch.get_num_threads()  # a thread's first use of PyTorch would reset the count
    torch.set_num_threads(cores)
    if sys.platform == "linux":  # where it applies to this thread alone
        os.nice(niceness)
