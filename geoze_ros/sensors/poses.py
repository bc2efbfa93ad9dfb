"""Stamps, frame names and transforms as messages carry them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

Lookup = Callable[[str, str, int], np.ndarray]  # target frame, source frame, nanoseconds

_WORLD_FRAMES = ("odom", "map", "world", "earth")
# An optical frame at the origin of a body's frame, looking along its x.
FORWARD_CAMERA = (0.0, 0.0, 0.0, -0.5, 0.5, -0.5, 0.5)


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def frame_id(message: Any) -> str:
    return str(message.header.frame_id).lstrip("/")


def transform_values(transform: Any) -> tuple[float, ...]:
    """A Transform or Pose message as x, y, z and a quaternion (x, y, z, w)."""
    is_pose = hasattr(transform, "position")
    t, q = (transform.position, transform.orientation) if is_pose else (transform.translation, transform.rotation)
    return t.x, t.y, t.z, q.x, q.y, q.z, q.w


def body_frame(odometry: Any) -> str:
    return str(odometry.child_frame_id).lstrip("/") or "base_link"


def forward_camera_note(frame: str, body: str) -> str:
    return f"TF does not say where {frame} is, so it counts as at {body}, looking along x: if not, add it to /tf_static"


def pose_matrix(values: tuple[float, ...] | np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, 3] = values[:3]
    pose[:3, :3] = Rotation.from_quat(values[3:]).as_matrix()
    return pose


def ancestry(frame: str, parents: Mapping[str, str]) -> list[str]:
    """A frame and the frames above it, ending with the root of its tree."""
    chain = [frame]
    while chain[-1] in parents and parents[chain[-1]] not in chain:
        chain.append(parents[chain[-1]])
    return chain


def has_world_frame(chain: list[str]) -> bool:
    return any(frame.rpartition("/")[2] in _WORLD_FRAMES for frame in chain)


def pose_through(
    tf: Lookup, odometry: Lookup, link: tuple[str, str] | None, target: str, source: str, stamp: int
) -> np.ndarray:
    """By TF, except from the robot's frame to the odometry's, if `link` names those two."""
    if link is None:
        return tf(target, source, stamp)
    return tf(target, link[0], stamp) @ odometry(*link, stamp) @ tf(link[1], source, stamp)


def still_sensor_note(frame: str) -> str:
    return f"TF has no motion between {frame} and the sensor, so it counts as still: if it moves, add odometry"
