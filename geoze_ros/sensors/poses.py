"""Stamps, frame names and transforms as messages carry them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from geoze_ros.errors import GeozeError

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


def odometry_link(odometry: Any) -> tuple[str, str]:
    """Its frame, and the robot's."""
    return frame_id(odometry), str(odometry.child_frame_id).lstrip("/") or "base_link"


def forward_camera_note(frame: str, body: str) -> str:
    return f"TF does not say where {frame} is, so it counts as at {body}, looking along x: if not, add it to /tf_static"


def pose_matrix(values: tuple[float, ...] | np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, 3] = values[:3]
    pose[:3, :3] = Rotation.from_quat(values[3:]).as_matrix()
    return pose


def in_frame(positions: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Positions as the frame that has this pose sees them."""
    return (positions - pose[:3, 3]) @ pose[:3, :3]


def from_frame(positions: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """The reverse of `in_frame`."""
    return positions @ pose[:3, :3].T + pose[:3, 3]


def upright_pose(position: np.ndarray, yaw: float) -> np.ndarray:
    pose = np.eye(4)
    pose[:2, :2], pose[:3, 3] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]], position
    return pose


def typed_pose(values: Sequence[float]) -> np.ndarray:
    """From x, y, z and either a yaw in degrees or a quaternion (x, y, z, w)."""
    if len(values) not in (4, 7) or not np.isfinite(values).all() or (len(values) == 7 and not any(values[3:])):
        raise GeozeError(f"{list(values)} is no pose: give x y z and a yaw in degrees, or x y z qx qy qz qw")
    return pose_matrix(tuple(values)) if len(values) == 7 else upright_pose(np.array(values[:3]), np.radians(values[3]))


def ancestry(frame: str, parents: Mapping[str, str]) -> list[str]:
    """A frame and the frames above it, ending with the root of its tree."""
    chain = [frame]
    while chain[-1] in parents and parents[chain[-1]] not in chain:
        chain.append(parents[chain[-1]])
    return chain


def lacks_motion(chain: list[str], moves: bool, named_frame: str) -> bool:
    """Whether TF leaves the sensor still, without a world frame or a frame that the user named to say that it is."""
    has_world = any(frame.rpartition("/")[2] in _WORLD_FRAMES for frame in chain)
    return not (moves or has_world or named_frame in chain)


def pose_through(
    tf: Lookup, odometry: Lookup, link: tuple[str, str] | None, target: str, source: str, stamp: int
) -> np.ndarray:
    """By TF, except from the robot's frame to the odometry's, if `link` names those two."""
    if link is None:
        return tf(target, source, stamp)
    return tf(target, link[0], stamp) @ odometry(*link, stamp) @ tf(link[1], source, stamp)


def still_sensor_note(frame: str) -> str:
    return f"TF has no motion between {frame} and the sensor, so it counts as still: if it moves, add odometry"
