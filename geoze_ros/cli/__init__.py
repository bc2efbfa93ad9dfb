"""The `geoze` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from geoze_ros.errors import GeozeError, one_line


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        from geoze_ros.cli import commands  # slow to import, and --help does not need it

        getattr(commands, f"run_{options.command}")(options)
    except GeozeError as error:
        print(f"geoze: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under `| head`
        return 141
    except OSError as error:
        print(f"geoze: {one_line(error)}: check the path and its permissions", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("geoze: interrupted", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    settings = argparse.ArgumentParser(add_help=False)
    settings.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="change a setting; repeatable"
    )

    presets = argparse.ArgumentParser(add_help=False, parents=[settings])
    presets.add_argument("--config", action="append", default=[], metavar="PRESET|FILE", help="settings; repeatable")

    mapping = argparse.ArgumentParser(add_help=False, parents=[presets])
    mapping.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for cloud.ply, map.geoze and preview.png"
    )
    mapping.add_argument("--labels", metavar="FILE|a,b,c", help="the vocabulary (default: by the kind of sensor)")
    mapping.add_argument("--no-refine", action="store_true", help="label the fused features as they are")
    mapping.add_argument("--overwrite", action="store_true", help="replace the results in DIR")

    parser = argparse.ArgumentParser(
        prog="geoze", description="Open-vocabulary 3D maps from RGB-D or LiDAR and cameras."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", parents=[mapping], help="map the built-in scene and find the motorcycle in it")

    reading = argparse.ArgumentParser(add_help=False)
    reading.add_argument("bag", type=Path, help="a rosbag2 folder, or an .mcap, .db3 or .bag file")
    for flag, kind in (("rgb", "colour image"), ("depth", "depth image"), ("cloud", "PointCloud2")):
        reading.add_argument(f"--{flag}", metavar="TOPICS", help=f"{kind} topics, comma-separated (default: find them)")
    commands.add_parser("map", parents=[reading, mapping], help="map a bag")
    inspect = commands.add_parser("inspect", parents=[reading, presets], help="say what `map` would make of a bag")
    inspect.add_argument(
        "--picture",
        type=Path,
        default=Path("geoze_projection.png"),
        metavar="FILE",
        help="for the points drawn on an image (%(default)s)",
    )

    query = commands.add_parser("query", parents=[settings], help="find a thing in a map")
    query.add_argument("map", type=Path, help="a map.geoze file, or its folder")
    query.add_argument("text", help='what to find, such as "red chair"')
    query.add_argument("--json", action="store_true", help="print a list of {score, center, size, voxels}")

    evaluate = commands.add_parser("eval", help="score a labelled cloud against labelled points")
    evaluate.add_argument("cloud", type=Path, help="a PLY file with x, y, z and label")
    evaluate.add_argument(
        "truth", type=Path, help="another, or an .npz file with xyz and label; negative labels are skipped"
    )
    evaluate.add_argument("--labels", metavar="FILE|a,b,c", help="the labels' names (default: those in the cloud)")
    evaluate.add_argument(
        "--reach", type=float, default=0.25, metavar="M", help="farther from the cloud is wrong (0.25)"
    )
    evaluate.add_argument("--min-points", type=int, default=100, metavar="N", help="smaller classes are left out (100)")
    evaluate.add_argument("--json", action="store_true", help="print {iou, miou, accuracy}")
    return parser
