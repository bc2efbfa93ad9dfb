"""Poses from TF or odometry, and the choice of the map's frame."""

from __future__ import annotations

import time

import numpy as np
import tf2_ros
import yaml
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from std_msgs.msg import Header

from geoze_ros.errors import FrameError, one_line
from geoze_ros.ros.messages import transform_message
from geoze_ros.sensors import poses

# Without one pose for this many seconds, the buffer is emptied: a stamp from the far future blocks tf2 for good.
_PATIENCE = 4.0


class Transforms:
    def __init__(self, node: Node, fixed_frame: str) -> None:
        self.fixed_frame, self._node = fixed_frame.lstrip("/"), node
        self._automatic = not self.fixed_frame
        self.assumes_still = self.lacks_motion = self.has_odometry = False
        self._buffer = tf2_ros.Buffer()
        self._listener = tf2_ros.TransformListener(self._buffer, node)
        self._body, self._failing_since = "", np.inf

    def pin(self, frame: str) -> None:
        self.fixed_frame, self._automatic = frame, False

    def survey(self, sensor_frame: str) -> None:
        """Chooses `odom` if the sensor hangs from it, else the root. Odometry may start late, so this is repeated."""
        frames = self._frames()
        chain = poses.ancestry(sensor_frame, {child: link["parent"] for child, link in frames.items()})
        moves = any(float(frames[child]["most_recent_transform"]) for child in chain[:-1])
        self.lacks_motion = not moves and (self._automatic or self.fixed_frame not in chain)
        if self._automatic and len(chain) > 1:
            self.fixed_frame = next((frame for frame in chain[1:] if frame.rpartition("/")[2] == "odom"), chain[-1])
            self.assumes_still = not moves and self.fixed_frame not in poses.WORLD_FRAMES

    def follow_odometry(self, topic: str) -> None:
        self.has_odometry = True
        qos = QoSProfile(depth=50, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._node.create_subscription(Odometry, topic, self._on_odometry, qos)
        self._node.get_logger().info(f"Poses come from {topic}")

    def mount_camera(self, frame: str) -> None:
        """With odometry but no TF, take a camera to look forward from the robot's origin."""
        if self._body and frame not in self._frames():
            mount = transform_message(Header(frame_id=self._body), frame, poses.FORWARD_CAMERA)
            self._buffer.set_transform_static(mount, "geoze")
            self._node.get_logger().warning(poses.forward_camera_note(frame, self._body))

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
            self._failing_since = min(self._failing_since, time.monotonic())
            if time.monotonic() - self._failing_since > _PATIENCE:
                self.forget()
            raise FrameError(
                "transform",
                f"no transform from {frame} to {self.fixed_frame}: publish it on the sensors' clock, "
                f"or set `fixed_frame` ({one_line(error)})",
            ) from None
        self._failing_since = np.inf
        return poses.pose_matrix(poses.transform_values(found.transform))

    def forget(self) -> None:
        """Drop all but the static transforms: tf2 refuses data older than what it holds."""
        self._buffer.clear()
        self._failing_since = np.inf

    def _frames(self) -> dict[str, dict[str, str]]:
        try:
            return yaml.load(self._buffer.all_frames_as_yaml(), yaml.BaseLoader) or {}
        except yaml.YAMLError:  # tf2 does not quote frame names
            return {}

    def _on_odometry(self, message: Odometry) -> None:
        self._body = poses.body_frame(message)
        link = transform_message(message.header, self._body, poses.transform_values(message.pose.pose))
        self._buffer.set_transform(link, "geoze")
