"""Where to compute, and in which precision."""

from __future__ import annotations

import timeit

import torch

from geoze_ros.errors import GeozeError

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.int8}


def choose_device(setting: str) -> torch.device:
    name = setting.strip().lower()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    if name in ("auto", "cuda") and gpus:
        return torch.device(gpus[0])
    if name in ("auto", "cpu", *gpus):
        return torch.device("cpu" if name == "auto" else name)
    raise GeozeError(f"device {setting!r} is not available: set `device` to one of {', '.join(['auto', 'cpu', *gpus])}")


def choose_precision(setting: str, device: torch.device) -> torch.dtype:
    name = setting.strip().lower()
    has_int8 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if name == "int8" and not has_int8:
        raise GeozeError("int8 needs an x86 CPU with AVX2 as the device: set `precision` to auto")
    if name in _PRECISIONS:
        return _PRECISIONS[name]
    if name != "auto":
        raise GeozeError(f"precision is {setting!r}: set it to one of auto, {', '.join(_PRECISIONS)}")
    if has_int8:
        return torch.int8
    if device.type == "cuda":
        return torch.float16 if torch.cuda.get_device_capability(device) >= (7, 0) else torch.float32
    # A CPU either has half-precision instructions or is several times slower with them, so ask it.
    seconds = {dtype: _matmul_seconds(dtype) for dtype in (torch.float32, torch.bfloat16, torch.float16)}
    half = min((torch.bfloat16, torch.float16), key=seconds.__getitem__)
    return half if seconds[half] < 0.7 * seconds[torch.float32] else torch.float32


def _matmul_seconds(dtype: torch.dtype) -> float:
    x, weight = torch.ones(196, 768, dtype=dtype), torch.ones(768, 768, dtype=dtype)
    return min(timeit.repeat(lambda: torch.nn.functional.linear(x, weight), number=1, repeat=4))
