"""The node's threads, and their shares of the processor."""

from __future__ import annotations

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import torch


def start_workers() -> tuple[ThreadPoolExecutor, ...]:
    """One each for mapping, encoding and answering. The encoder takes whatever time the others leave."""
    # Every tensor operation gives up the interpreter lock, and by default waits 5 ms to have it back.
    sys.setswitchinterval(0.0005)
    cores = torch.get_num_threads()
    shares = {"mapping": (max(1, cores // 4), 0), "encoding": (cores, 5), "answering": (max(1, cores // 2), 0)}
    return tuple(ThreadPoolExecutor(1, name, _take_share, share) for name, share in shares.items())


def _take_share(cores: int, niceness: int) -> None:
    torch.get_num_threads()  # a thread's first use of PyTorch would reset the count
    torch.set_num_threads(cores)
    if sys.platform == "linux":  # where it applies to this thread alone
        os.nice(niceness)
