"""The one folder in which the node reads and writes maps."""

from __future__ import annotations

import re
from pathlib import Path

import platformdirs

from geoze_ros.errors import GeozeError


def map_path(folder: str, name: str) -> Path:
    """Anyone on the network can call a service, so a name is never a path, nor a link out of the folder."""
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise GeozeError(f"{name[:40]!r} is not a map's name: use up to 100 letters, digits, spaces and . - _")
    root = (Path(folder).expanduser() if folder else platformdirs.user_data_path("geoze")).resolve()
    path = root / f"{name.removesuffix('.geoze')}.geoze"
    if path.resolve().parent != root:
        raise GeozeError(f"{path} links out of the map folder: copy the map there")
    return path
