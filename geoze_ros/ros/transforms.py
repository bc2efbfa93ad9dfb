"""Poses from TF, and the choice of the map's frame."""

from __future__ import annotations

import numpy as np
import tf2_ros
import yaml
from rclpy.node import Node
from rclpy.time import Time

from geoze_ros.errors import FrameError, one_line
from geoze_ros.sensors.poses import WORLD_FRAMES, ancestry, pose_matrix, transform_values


class Transforms:
    def __init__(self, node: Node, fixed_frame: str) -> None:
        self.fixed_frame = fixed_frame.lstrip("/")
        self._automatic = not self.fixed_frame
        self.assumes_still = False
        self._buffer = tf2_ros.Buffer()
        self._listener = tf2_ros.TransformListener(self._buffer, node)

    def choose_fixed_frame(self, sensor_frame: str) -> None:
        """`odom` if the sensor hangs from it, else the root. Odometry may start late, so this is asked again."""
        if not self._automatic:
            return
        frames = yaml.load(self._buffer.all_frames_as_yaml(), yaml.BaseLoader) or {}
        above = ancestry(sensor_frame, {child: link["parent"] for child, link in frames.items()})[1:]
        if above:
            self.fixed_frame = next((frame for frame in above if frame.rpartition("/")[2] == "odom"), above[-1])
            moves = any(float(frames[child]["most_recent_transform"]) for child in [sensor_frame, *above[:-1]])
            self.assumes_still = not moves and self.fixed_frame not in WORLD_FRAMES

    def pose(self, frame: str, stamp: int) -> np.ndarray:
        if not self.fixed_frame:
            raise FrameError(
                "transform",
                f"no transform to {frame}: publish /tf and /tf_static, "
                "or set `fixed_frame` to that frame if the sensor stands still",
            )
        try:
            found = self._buffer.lookup_transform(self.fixed_frame, frame, Time(nanoseconds=max(stamp, 0)))
        except tf2_ros.TransformException as error:
            raise FrameError(
                "transform",
                f"no transform from {frame} to {self.fixed_frame}: publish it on the sensors' clock, "
                f"or set `fixed_frame` ({one_line(error)})",
            ) from None
        return pose_matrix(transform_values(found.transform))

    def forget(self) -> None:
        """Drop all but the static transforms: tf2 refuses data older than what it holds."""
        self._buffer.clear()
