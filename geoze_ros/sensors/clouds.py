"""PointCloud2 messages to arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from geoze_ros.errors import FrameError

_FLOAT_FIELDS = {7: "f4", 8: "f8"}


def decode_cloud(message: Any) -> np.ndarray:
    """x, y and z of every point, (N, 3) float32."""
    fields = {field.name.lower(): field for field in message.fields}
    if any(axis not in fields or fields[axis].datatype not in _FLOAT_FIELDS for axis in "xyz"):
        raise FrameError("cloud", f"the cloud has fields {', '.join(fields)}: it needs float x, y and z")
    if message.width * message.height == 0:
        return np.empty((0, 3), np.float32)
    order = ">" if message.is_bigendian else "<"
    # Some drivers leave row_step at zero.
    strides = (max(message.row_step, message.width * message.point_step), message.point_step)
    try:
        if len(message.data) == 0:  # NumPy would take an empty buffer for none, and make up the points
            raise ValueError
        layout = np.dtype(
            {
                "names": list("xyz"),
                "formats": [order + _FLOAT_FIELDS[fields[axis].datatype] for axis in "xyz"],
                "offsets": [fields[axis].offset for axis in "xyz"],
                "itemsize": message.point_step,
            }
        )
        points: np.ndarray = np.ndarray((message.height, message.width), layout, message.data, strides=strides)
    except (TypeError, ValueError):
        raise FrameError(
            "cloud",
            f"a cloud of {message.width}x{message.height} points with point_step {message.point_step} "
            f"does not fit its fields and {len(message.data)} bytes: check its publisher",
        ) from None
    return np.stack([points[axis].ravel() for axis in "xyz"], axis=1, dtype=np.float32)
