"""Labelled clouds as PLY."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement

from geoze_ros.cloud import LabelledCloud
from geoze_ros.files import replacing

# More programs read float than double, but past this many metres it no longer holds millimetres.
_FLOAT_REACH = 8192


def write_ply(path: Path, cloud: LabelledCloud) -> None:
    """x, y, z, the label's colour, label and confidence."""
    real = "<f4" if np.abs(cloud.positions).max(initial=0) < _FLOAT_REACH else "<f8"
    vertices = np.rec.fromarrays(
        [*cloud.positions.T, *cloud.palette[cloud.labels].T, cloud.labels, cloud.confidences],
        names="x,y,z,red,green,blue,label,confidence",
        formats=[real, real, real, "u1", "u1", "u1", "<i4", "<f4"],
    )
    names = [
        f"label {index} {name.encode('ascii', 'backslashreplace').decode()}" for index, name in enumerate(cloud.names)
    ]
    with replacing(path) as partial:
        PlyData([PlyElement.describe(vertices, "vertex")], comments=names).write(partial)
