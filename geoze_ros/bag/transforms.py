"""The TF tree of a whole recording."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from typing import Any

import numpy as np

from geoze_ros.errors import FrameError
from geoze_ros.sensors.poses import ancestry, frame_id, pose_matrix, stamp_ns, transform_values

# tf2 keeps ten seconds, so a live system would not bridge a longer gap either.
_MAX_GAP_NS = 10 * 10**9


class TransformTree:
    def __init__(self) -> None:
        self.parents: dict[str, str] = {}
        self._static: dict[str, tuple[float, ...]] = {}
        self._stamps: dict[str, list[int]] = defaultdict(list)
        self._samples: dict[str, list[tuple[float, ...]]] = defaultdict(list)

    def add(self, transform: Any, static: bool) -> None:
        """Record a TransformStamped message."""
        child, stamp = transform.child_frame_id.lstrip("/"), None if static else stamp_ns(transform)
        self.link(frame_id(transform), child, transform_values(transform.transform), stamp)

    def link(self, parent: str, child: str, values: tuple[float, ...], stamp: int | None) -> None:
        """Static if it has no stamp. Like tf2, this ignores what is not a valid pose."""
        if not all(map(math.isfinite, values)) or abs(math.hypot(*values[3:]) - 1) > 0.01 or parent == child:
            return
        self.parents[child] = parent
        if stamp is None:
            self._static[child] = values
        else:
            position = bisect.bisect(self._stamps[child], stamp)
            self._stamps[child].insert(position, stamp)
            self._samples[child].insert(position, values)

    def pose(self, target: str, source: str, stamp: int) -> np.ndarray:
        """The matrix that takes `source` coordinates to `target` at a time in nanoseconds."""
        up, down = ancestry(source, self.parents), ancestry(target, self.parents)
        if up[-1] != down[-1]:
            raise FrameError(
                "transform",
                f"no transform from {source} to {target}: record /tf and /tf_static with a link "
                f"between {down[-1]} and {up[-1]}, or set `fixed_frame`",
            )
        common = next(frame for frame in up if frame in down)
        return np.linalg.inv(self._chain(down[: down.index(common)], stamp)) @ self._chain(
            up[: up.index(common)], stamp
        )

    def moves(self, frame: str) -> bool:
        """A fixed mount may be published on /tf too, as in ROS 1."""
        links = [link for link in ancestry(frame, self.parents)[:-1] if link not in self._static]
        return any(len(set(self._samples[link])) > 1 for link in links)

    def _chain(self, frames: list[str], stamp: int) -> np.ndarray:
        pose = np.eye(4)
        for frame in frames:
            pose = pose_matrix(self._static.get(frame) or self._interpolate(frame, stamp)) @ pose
        return pose

    def _interpolate(self, frame: str, stamp: int) -> np.ndarray:
        stamps, samples = self._stamps[frame], self._samples[frame]
        after = bisect.bisect_left(stamps, stamp)
        if after < len(stamps) and stamps[after] == stamp:
            return np.array(samples[after])
        if after in (0, len(stamps)) or stamps[after] - stamps[after - 1] > _MAX_GAP_NS:
            raise FrameError(
                "transform",
                f"no transform from {frame} to {self.parents[frame]} at {stamp / 1e9:.3f} s (/tf has it between "
                f"{stamps[0] / 1e9:.3f} and {stamps[-1] / 1e9:.3f} s): record /tf throughout, on the sensors' clock",
            )
        share = (stamp - stamps[after - 1]) / (stamps[after] - stamps[after - 1])
        first, second = np.array(samples[after - 1]), np.array(samples[after])
        cosine = first[3:] @ second[3:]
        second[3:] *= math.copysign(1, cosine)
        turn = math.acos(min(abs(cosine), 1)) / math.pi
        slerp = (1 - share) * np.sinc((1 - share) * turn) * first[3:] + share * np.sinc(share * turn) * second[3:]
        return np.concatenate([first[:3] + share * (second[:3] - first[:3]), slerp])
