"""The `geoze` command."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

from geoze_ros.cli.arguments import parser
from geoze_ros.errors import GeozeError, one_line


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        commands = importlib.import_module(f"{__name__}.{options.module}")  # slow, and --help does not need it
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
