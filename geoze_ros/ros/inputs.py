"""Subscriptions to the sensors, and the choice of what to fuse next."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import message_filters
import sensor_msgs.msg
from rclpy.clock import ClockType
from rclpy.node import Node
from rclpy.time import Time

from geoze_ros.config import Config
from geoze_ros.errors import FrameError
from geoze_ros.ros.discovery import Sensors
from geoze_ros.ros.transforms import Transforms
from geoze_ros.sensors.capture import Capture, Matcher
from geoze_ros.sensors.poses import frame_id, stamp_ns

_HISTORY = 45
# Seconds that a range message waits for every camera, and for anything at all.
_WAIT_FOR_ALL, _WAIT_FOR_ANY = 0.3, 1.5
_SILENCE = 5.0
_JUMP_NS = 10**9
_ALL_TIME = (Time(clock_type=ClockType.ROS_TIME), Time(seconds=2**31, clock_type=ClockType.ROS_TIME))


class Inputs:
    """Callbacks only queue messages. Everything here runs in the executor's thread."""

    def __init__(
        self,
        node: Node,
        sensors: Sensors,
        transforms: Transforms,
        infos: dict[str, Any],
        config: Config,
        report: Callable[[FrameError], None],
    ) -> None:
        self.sensors, rig = sensors, sensors.rig
        self._node, self._transforms, self._report = node, transforms, report
        self._subscribers = {
            topic: message_filters.Subscriber(
                node,
                getattr(sensor_msgs.msg, offer.type_name.rpartition("/")[2]),
                topic,
                qos_profile=offer.qos(depth=5),
            )
            for topic, offer in sensors.offers.items()
        }
        # A cache for each camera, not one synchronizer for all: a camera that stops must not stop the others.
        self._images = {topic: message_filters.Cache(self._subscribers[topic], _HISTORY) for topic in rig.colours}
        self._waiting: dict[str, deque[tuple[float, Any]]] = {topic: deque(maxlen=_HISTORY) for topic in rig.ranges}
        self._heard = dict.fromkeys(rig.ranges, time.monotonic())
        self._newest: dict[str, Any] = {}
        self._infos = infos
        self._matcher = Matcher(rig, self._infos, transforms.pose, config)
        for topic in rig.ranges:
            self._subscribers[topic].registerCallback(self._on_range, topic)
        for topic in set(rig.infos.values()):
            self._subscribers[topic].registerCallback(lambda info, topic: self._infos.update({topic: info}), topic)

    def next_capture(self) -> Capture | None:
        """The newest complete capture, of each range sensor in turn."""
        for topic in list(self._waiting):
            self._waiting[topic] = self._waiting.pop(topic)
            if capture := self._newest_capture(topic):
                return capture
        return None

    def check(self) -> None:
        """Housekeeping, about once a second."""
        for topic, heard in self._heard.items():
            if time.monotonic() - heard > _SILENCE:
                self._report(FrameError("silence", f"no message on {topic} for {_SILENCE:g} s: check its publisher"))

    def frame_ids(self) -> list[str]:
        """Of the range sensors and then the cameras; none until a range sensor has been heard."""
        ranges = [self._newest[topic] for topic in self.sensors.rig.ranges if topic in self._newest]
        images = [image for cache in self._images.values() for image in cache.getInterval(*_ALL_TIME)[-1:]]
        return [name for message in ranges + images if ranges and (name := frame_id(message))]

    def close(self) -> None:
        for subscriber in self._subscribers.values():
            self._node.destroy_subscription(subscriber.sub)

    def _on_range(self, message: Any, topic: str) -> None:
        if topic in self._newest and stamp_ns(message) < stamp_ns(self._newest[topic]) - _JUMP_NS:
            self._transforms.forget()  # a bag has looped, or a simulation was reset
            self._waiting[topic].clear()
        self._newest[topic], self._heard[topic] = message, time.monotonic()
        self._waiting[topic].append((self._heard[topic], message))

    def _newest_capture(self, topic: str) -> Capture | None:
        waiting = self._waiting[topic]
        if not waiting:
            return None
        images = {
            colour: self._images[colour].getInterval(*_ALL_TIME) for colour in self.sensors.rig.colours_for(topic)
        }
        # Once every camera has gone past a stamp, no nearer image will come.
        passed = min(stamp_ns(history[-1]) if history else -1 for history in images.values())
        for index in reversed(range(len(waiting))):
            arrival, message = waiting[index]
            age = time.monotonic() - arrival
            if stamp_ns(message) > passed and age < _WAIT_FOR_ALL:
                continue
            try:
                capture, problems = self._matcher.match(topic, message, images)
            except FrameError as problem:
                if age < _WAIT_FOR_ANY and (index or len(waiting) < _HISTORY):
                    continue
                capture, problems = None, [problem]
            if capture and problems and age < _WAIT_FOR_ALL:  # what is missing may still come
                continue
            for _ in range(index + 1):
                waiting.popleft()
            for each in problems:
                self._report(each)
            return capture
        return None
