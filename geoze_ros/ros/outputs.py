"""Publishes the labelled map, when someone is listening and there is news."""

from __future__ import annotations

import time

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header
from tf2_ros import StaticTransformBroadcaster

from geoze_ros.msg import LabelSet
from geoze_ros.ros.messages import cloud_message, transform_message
from geoze_ros.scene import Scene

_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# A large map is published less often, so that it takes at most this share of the time.
_TIME_SHARE = 0.1
# Within this many metres of a frame's origin, float32 holds a millimetre.
_FLOAT_REACH = 16384


class Outputs:
    def __init__(self, node: Node) -> None:
        self._node, self._clouds = node, node.create_publisher(PointCloud2, "~/cloud", _LATCHED)
        self.labels = node.create_publisher(LabelSet, "~/labels", _LATCHED)
        self._broadcaster = StaticTransformBroadcaster(node)
        self._anchors: set[str] = set()
        self.has_news = False
        self.is_outdated = False  # the latched cloud is of another map or vocabulary, so it goes even to nobody
        self._next, self._has_published = 0.0, False

    def is_due(self) -> bool:
        wanted = self.has_news and self._clouds.get_subscription_count() > 0
        return (wanted or (self.is_outdated and self._has_published)) and time.monotonic() >= self._next

    def publish(self, scene: Scene, header: Header) -> None:
        start, self.has_news, self.is_outdated, self._has_published = time.monotonic(), False, False, True
        cloud = scene.label()
        steps = np.round(cloud.positions[:1].sum(axis=0) / (2 * _FLOAT_REACH)).astype(int)
        if steps.any():  # as in a UTM frame; RViz reads no float64
            cloud.positions -= (offset := 2.0 * _FLOAT_REACH * steps)
            anchor = "_".join([header.frame_id, "offset", *map(str, steps)])
            if anchor not in self._anchors:
                self._anchors.add(anchor)
                self._broadcaster.sendTransform(
                    transform_message(header, anchor, (*offset.tolist(), 0.0, 0.0, 0.0, 1.0))
                )
            header = Header(frame_id=anchor, stamp=header.stamp)
        self._clouds.publish(cloud_message(cloud, header))
        self._next = start + max(scene.config.publish_period, (time.monotonic() - start) / _TIME_SHARE)
