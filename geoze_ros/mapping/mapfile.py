"""Map files: the voxel columns as safetensors, with a JSON description. See docs/map-file.md."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from geoze_ros.errors import GeozeError, one_line
from geoze_ros.files import replacing
from geoze_ros.mapping.store import VoxelStore, column_layout

FORMAT_VERSION = 1


def write_map(path: Path, store: VoxelStore, description: dict[str, Any]) -> None:
    columns = {name: store[name].cpu() for name in column_layout(store.dimension)}
    grid = {"voxel_size": store.voxel_size, "origin": store.origin.tolist(), "image_up": store.image_up.tolist()}
    text = json.dumps(description | grid)
    header = {"geoze_format": str(FORMAT_VERSION), "description": text, "crc32": _checksum(text, columns)}
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(columns, partial, header)
        except SafetensorError as error:
            raise OSError(one_line(error)) from None
        partial.chmod(mode)  # safetensors ignores the umask


def read_map(path: Path) -> tuple[VoxelStore, dict[str, Any]]:
    """The voxels, on the CPU, and the description they were written with."""
    if not path.is_file():
        raise GeozeError(f"{path} is not a file: give the map.geoze that `geoze map` wrote")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if int(header["geoze_format"]) > FORMAT_VERSION:
                raise GeozeError(f"{path} has map format {header['geoze_format']}: upgrade geoze_ros to open it")
            columns = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if _checksum(header["description"], columns) != header["crc32"]:
            raise ValueError("its checksum does not match")
        description = json.loads(header["description"])
        store = VoxelStore(description["voxel_size"], columns["fused"].shape[-1], torch.device("cpu"))
        for name, (dtype, shape) in column_layout(store.dimension).items():
            if columns[name].dtype != dtype or columns[name].shape != (len(columns["key"]), *shape):
                raise ValueError(f"column {name} has the wrong type or shape")
        store.origin, store.image_up = np.array(description["origin"]), np.array(description["image_up"])
    except (SafetensorError, OSError, KeyError, ValueError, TypeError, IndexError) as error:
        raise GeozeError(f"{path} is damaged or not a map ({one_line(error)}): restore it or map again") from None
    store.adopt(columns)
    return store, description


def _checksum(description: str, columns: dict[str, torch.Tensor]) -> str:
    crc = zlib.crc32(description.encode())
    for name in sorted(columns):
        crc = zlib.crc32(columns[name].numpy().data, crc)
    return f"{crc:08x}"
