"""A rosbag as a sequence of frames."""

from __future__ import annotations

import functools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from geoze_ros.bag.transforms import TransformTree
from geoze_ros.config import Config
from geoze_ros.errors import FrameError, GeozeError, one_line
from geoze_ros.sensors.capture import Matcher
from geoze_ros.sensors.frame import Frame
from geoze_ros.sensors.poses import WORLD_FRAMES, ancestry, frame_id
from geoze_ros.sensors.topics import find_rig

_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
# An image is looked for among those recorded this long before and after a range message.
_SEARCH_NS = 500_000_000


class Recording:
    """Finds the sensors and the fixed frame of a bag. Iterating gives its frames; `len` is their most."""

    def __init__(self, path: str | Path, config: Config | None = None) -> None:
        self.path, self._config = Path(path), config or Config()
        if not self.path.exists():
            raise GeozeError(f"{self.path} does not exist: give a bag's folder, or its .mcap, .db3 or .bag file")
        with self._open() as reader:
            filled = [connection for connection in reader.connections if connection.msgcount]
        self._types = {_absolute(connection.topic): connection.msgtype for connection in filled}
        self.rig = find_rig(self._types, self._config)
        self._length = sum(link.msgcount for link in filled if _absolute(link.topic) in self.rig.ranges)
        self._tree = TransformTree()
        self._first_infos: dict[str, Any] = {}
        self._read_transforms_and_calibration()
        self.assumes_still = False
        self.fixed_frame = self._config.fixed_frame.lstrip("/") or self._root_frame()
        self.drops: Counter[str] = Counter()
        self.first_problems: dict[str, str] = {}

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Frame]:
        infos = dict(self._first_infos)
        matcher = Matcher(
            self.rig, infos, functools.partial(self._tree.pose, self.fixed_frame), self._config.sync_tolerance
        )
        delivered = False
        for topic, message, images in self._range_messages(infos):
            try:
                capture, problems = matcher.match(topic, message, images)
                frame = capture.frame()
            except FrameError as problem:
                self.note_drop(problem)
                continue
            for camera_problem in problems:
                self.note_drop(camera_problem)
            delivered = True
            yield frame
        if not delivered:
            raise GeozeError(self.main_problem())

    def note_drop(self, problem: FrameError) -> None:
        self.drops[problem.reason] += 1
        self.first_problems.setdefault(problem.reason, str(problem))

    def main_problem(self) -> str:
        return self.first_problems[self.drops.most_common(1)[0][0]]

    def _range_messages(self, infos: dict[str, Any]) -> Iterator[tuple[str, Any, dict[str, list[Any]]]]:
        """Each range message with the images recorded around it. Keeps `infos` current."""
        search = _SEARCH_NS + int(self._config.sync_tolerance * 1e9)
        waiting: deque[tuple[int, str, Any]] = deque()
        images: dict[str, deque[tuple[int, Any]]] = {topic: deque() for topic in self.rig.colours}

        def release() -> tuple[str, Any, dict[str, list[Any]]]:
            _, topic, message = waiting.popleft()
            return topic, message, {colour: [image for _, image in queue] for colour, queue in images.items()}

        for topic, time, message in self._messages({*self.rig.ranges, *self.rig.colours, *infos}):
            while waiting and waiting[0][0] < time - search:
                yield release()
            if topic in infos:
                infos[topic] = message
            elif topic in images:
                images[topic].append((time, message))
                while images[topic][0][0] < time - 2 * search:
                    images[topic].popleft()
            else:
                waiting.append((time, topic, message))
        while waiting:
            yield release()

    def _read_transforms_and_calibration(self) -> None:
        tf_topics = {topic for topic, kind in self._types.items() if kind in _TF_TYPES}
        for topic, _, message in self._messages(tf_topics | set(self.rig.infos.values())):
            if topic in tf_topics:
                for transform in message.transforms:
                    self._tree.add(transform, static=topic.endswith("tf_static"))
            else:
                self._first_infos.setdefault(topic, message)

    def _root_frame(self) -> str:
        topic, _, message = next(self._messages(self.rig.ranges))
        sensor = frame_id(message) or frame_id(self._first_infos.get(self.rig.infos.get(topic, ""), message))
        root = ancestry(sensor, self._tree.parents)[-1]
        if root == sensor:
            raise GeozeError(
                f"the bag has no transform to {sensor!r}, the frame of {topic}: record /tf and /tf_static, "
                "or set `fixed_frame` to that frame if the sensor stood still"
            )
        self.assumes_still = not self._tree.moves(sensor) and root not in WORLD_FRAMES
        return root

    def _messages(self, topics: Iterable[str]) -> Iterator[tuple[str, int, Any]]:
        with self._open() as reader:
            connections = [link for link in reader.connections if _absolute(link.topic) in topics]
            for connection, time, raw in reader.messages(connections):
                yield _absolute(connection.topic), time, reader.deserialize(raw, connection.msgtype)

    @contextmanager
    def _open(self) -> Iterator[AnyReader]:
        try:
            with AnyReader([self.path], default_typestore=get_typestore(Stores.LATEST)) as reader:
                yield reader
        except Exception as error:  # each storage format and codec raises its own kind
            raise GeozeError(
                f"cannot read {self.path} as a bag ({one_line(error)}): give a whole bag's folder, "
                "or its .mcap, .db3 or .bag file"
            ) from error


def _absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")
