"""Image and CompressedImage messages to arrays."""

from __future__ import annotations

import struct
from typing import Any

import cv2
import numpy as np

from geoze_ros.errors import FrameError

# encoding: (sample type, channels, conversion to RGB). OpenCV names Bayer patterns from the second row.
_COLOUR: dict[str, tuple[str, int, int | None]] = {
    "rgb8": ("u1", 3, None),
    "bgr8": ("u1", 3, cv2.COLOR_BGR2RGB),
    "8uc3": ("u1", 3, cv2.COLOR_BGR2RGB),
    "rgba8": ("u1", 4, cv2.COLOR_RGBA2RGB),
    "bgra8": ("u1", 4, cv2.COLOR_BGRA2RGB),
    "mono8": ("u1", 1, cv2.COLOR_GRAY2RGB),
    "8uc1": ("u1", 1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb8": ("u1", 1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": ("u1", 1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": ("u1", 1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": ("u1", 1, cv2.COLOR_BayerGB2RGB),
    "yuv422": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
}
_DEPTH = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
_PNG_SIGNATURE = b"\x89PNG"


def decode_colour(message: Any) -> np.ndarray:
    """RGB pixels, (height, width, 3) uint8."""
    if hasattr(message, "format"):
        encoding = message.format.split(";")[0].strip().lower()
        if encoding not in _COLOUR or not encoding.startswith("bayer"):
            pixels = _decompress(message.data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
            return pixels if message.format.endswith("compressed rgb8") else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        pixels = _decompress(message.data, cv2.IMREAD_GRAYSCALE)
    else:
        encoding = message.encoding.lower()
        if encoding not in _COLOUR:
            raise FrameError(
                "image", f"colour encoding {message.encoding!r} is not supported: publish rgb8, bgr8 or JPEG"
            )
        pixels = _raw_pixels(message, *_COLOUR[encoding][:2])
    conversion = _COLOUR[encoding][2]
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error:
        raise FrameError("image", f"a {encoding} image cannot be {pixels.shape[:2]}: check its publisher") from None


def decode_depth(message: Any) -> np.ndarray:
    """Depth, (height, width): uint16 millimetres or float32 metres."""
    if not hasattr(message, "format"):
        sample = _DEPTH.get(message.encoding.lower())
        if sample is None:
            raise FrameError("depth", f"depth encoding {message.encoding!r} is not supported: publish 16UC1 or 32FC1")
        return _raw_pixels(message, sample, 1)[..., 0]
    if "rvl" in message.format:
        raise FrameError("depth", "RVL depth is not supported: set the publisher's compressedDepth format to png")
    data = bytes(message.data)
    header = 0 if data.startswith(_PNG_SIGNATURE) else 12
    depth = _decompress(data[header:], cv2.IMREAD_UNCHANGED)
    if depth.dtype != np.uint16 or depth.ndim != 2:
        raise FrameError("depth", f"{message.format!r} holds no 16-bit depth: use the raw or compressedDepth topic")
    if header and message.format.lower().startswith("32fc1"):
        scale, shift = struct.unpack_from("<ff", data, 4)  # float depth travels as quantised inverse depth
        with np.errstate(all="ignore"):
            return np.where(depth > 0, scale / (depth.astype(np.float32) - shift), np.float32(0))
    return depth


def _raw_pixels(message: Any, sample: str, channels: int) -> np.ndarray:
    dtype = np.dtype((">" if message.is_bigendian else "<") + sample)
    row_bytes = message.width * channels * dtype.itemsize
    data = np.frombuffer(message.data, np.uint8)
    if not 0 < row_bytes <= message.step or not 0 < message.height * message.step <= data.size:
        raise FrameError(
            "image",
            f"a {message.width}x{message.height} {message.encoding} image with step {message.step} "
            f"has {data.size} bytes: check its publisher",
        )
    rows = data[: message.height * message.step].reshape(message.height, message.step)[:, :row_bytes]
    return rows.copy().view(dtype).astype(sample, copy=False).reshape(message.height, message.width, channels)


def _decompress(data: Any, flags: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if len(data) else None
    if pixels is None:
        raise FrameError("image", "a compressed image is not valid JPEG or PNG: check its publisher")
    return pixels
