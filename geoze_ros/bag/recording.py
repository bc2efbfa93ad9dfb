"""A rosbag as a sequence of frames."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from geoze_ros.bag.source import TF_TYPES, Source
from geoze_ros.bag.transforms import TransformTree
from geoze_ros.config import Config
from geoze_ros.errors import FrameError, GeozeError
from geoze_ros.sensors import poses
from geoze_ros.sensors.capture import Capture, Matcher
from geoze_ros.sensors.frame import Frame
from geoze_ros.sensors.topics import find_odometry, find_rig

# An image is looked for among those recorded this long before and after a range message.
_SEARCH_NS = 500_000_000


class Recording:
    """Finds the sensors and the fixed frame of a bag. Iterating gives its frames; `len` is their most.

    Unless it is given a whole `Config`, its `config` is the preset for its `rig`, under any settings given.
    """

    def __init__(self, path: str | Path | Source, config: Config | Mapping[str, Any] | None = None) -> None:
        self._source = path if isinstance(path, Source) else Source(Path(path))
        settings = vars(config) if isinstance(config, Config) else config or {}
        self.rig = find_rig(self._source.types, Config.load(settings))
        self.config = Config.load(self.rig.preset, settings)
        self.drops: Counter[str] = Counter()
        self.first_problems: dict[str, str] = {}
        self.assumptions: list[str] = []
        self._tree, self._odometry = TransformTree(), TransformTree()
        self._odometry_link: tuple[str, str] | None = None
        self._first_infos: dict[str, Any] = {}
        self._read_transforms_and_calibration()
        sensor = self._first_frame_id(self.rig.ranges[0])
        named = self.config.fixed_frame.lstrip("/")
        self._lacks_motion = poses.lacks_motion(self.chain(sensor), self._tree.moves(sensor), named)
        if self.config.odometry or self._lacks_motion:
            self._read_odometry()
        self.fixed_frame = named or self._root_frame(sensor)
        self.config = dataclasses.replace(self.config, fixed_frame=self.fixed_frame)

    def __len__(self) -> int:
        return sum(self._source.counts[topic] for topic in self.rig.ranges)

    def __iter__(self) -> Iterator[Frame]:
        delivered = False
        for capture in self.captures():
            try:
                frame = capture.frame()
            except FrameError as problem:
                self.note_drop(problem)
                continue
            delivered = True
            yield frame
        if not delivered:
            raise GeozeError(self.main_problem())

    def captures(self) -> Iterator[Capture]:
        infos = dict(self._first_infos)
        lookups = self._tree.pose, self._odometry.pose, self._odometry_link
        pose_of = functools.partial(poses.pose_through, *lookups, self.fixed_frame)
        matcher = Matcher(self.rig, infos, pose_of, self.config)
        for topic, message, images in self._range_messages(infos):
            try:
                capture, problems = matcher.match(topic, message, images)
            except FrameError as problem:
                self.note_drop(problem)
                continue
            for lesser_problem in problems:
                self.note_drop(lesser_problem)
            yield capture

    def chain(self, frame: str) -> list[str]:
        return poses.ancestry(frame, self._tree.parents)

    def notes(self) -> list[str]:
        """What was assumed, and what has been amiss so far."""
        source, notes = self._source, list(self.assumptions)
        if source.damage:
            notes.append(f"The bag is cut off or damaged, and is read only as far as it goes ({source.damage})")
        if source.unreadable:
            notes.append("Some messages could not be decoded, and were skipped")
        return notes + [f"{count} times: {self.first_problems[reason]}" for reason, count in self.drops.most_common()]

    def note_drop(self, problem: FrameError) -> None:
        self.drops[problem.reason] += 1
        self.first_problems.setdefault(problem.reason, str(problem))

    def main_problem(self) -> str:
        if not self.drops:
            return f"no message on {', '.join(self.rig.ranges)} can be read: the bag is damaged"
        return self.first_problems[self.drops.most_common(1)[0][0]]

    def _range_messages(self, infos: dict[str, Any]) -> Iterator[tuple[str, Any, dict[str, list[Any]]]]:
        """Each range message with the images recorded around it. Keeps `infos` current."""
        search = _SEARCH_NS + int(self.config.sync_tolerance * 1e9)
        waiting: deque[tuple[int, str, Any]] = deque()
        images: dict[str, deque[tuple[int, Any]]] = {topic: deque() for topic in self.rig.colours}

        def release() -> tuple[str, Any, dict[str, list[Any]]]:
            _, topic, message = waiting.popleft()
            return topic, message, {colour: [image for _, image in queue] for colour, queue in images.items()}

        for topic, time, message in self._source.messages({*self.rig.ranges, *self.rig.colours, *infos}):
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
        tf_topics = {topic for topic, kind in self._source.types.items() if kind in TF_TYPES}
        for topic, _, message in self._source.messages(tf_topics | set(self.rig.infos.values())):
            if topic in tf_topics:
                for transform in message.transforms:
                    self._tree.add(transform, static=topic.endswith("tf_static"))
            else:
                self._first_infos.setdefault(topic, message)

    def _read_odometry(self) -> None:
        topic = find_odometry(self._source.types, self.config)
        for _, _, message in self._source.messages([topic]) if topic else ():
            link = self._odometry_link = self._odometry_link or poses.odometry_link(message)
            self._odometry.link(*link, poses.transform_values(message.pose.pose), poses.stamp_ns(message))
        if self._odometry_link is None:
            return
        body = self._odometry_link[1]
        self.assumptions.append(f"Poses of {body} come from {topic}")
        for frame in map(self._first_frame_id, (*self.rig.depths, *self.rig.colours)):
            if len(self.rig.depths) == 1 and frame not in (body, *self._tree.parents):
                self._tree.link(body, frame, poses.FORWARD_CAMERA, None)
                self.assumptions.append(poses.forward_camera_note(frame, body))

    def _first_frame_id(self, topic: str) -> str:
        info = self._first_infos.get(self.rig.infos.get(topic, ""))
        for _, _, message in self._source.messages([topic]):
            return poses.frame_id(message) or poses.frame_id(info or message)
        raise GeozeError(f"no message on {topic} can be read: the bag is damaged ({self._source.damage or 'bad data'})")

    def _root_frame(self, sensor: str) -> str:
        if self._odometry_link:
            return self.chain(self._odometry_link[0])[-1]
        root = self.chain(sensor)[-1]
        if root == sensor:
            raise GeozeError(
                f"the bag has no transform to {sensor!r}, the frame of {self.rig.ranges[0]}: record /tf and "
                "/tf_static, or set `fixed_frame` to that frame if the sensor stood still"
            )
        if self._lacks_motion:
            self.assumptions.append(poses.still_sensor_note(root))
        return root
