"""What the services that only read the map do. All of it runs in the answering thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import Point
from std_msgs.msg import Header

from geoze_ros.cloud import PointLabels
from geoze_ros.errors import GeozeError
from geoze_ros.query.readout import checked_points
from geoze_ros.query.request import DEFAULT_LIMIT, Request
from geoze_ros.ros.mapper import Mapper
from geoze_ros.ros.messages import coordinates, match_message, point_labels_message
from geoze_ros.ros.transforms import Transforms
from geoze_ros.sensors.images import decode_colour
from geoze_ros.sensors.poses import stamp_ns


class Answers:
    def __init__(self, mapper: Mapper, transforms: Transforms, show: Callable[[Request], None]) -> None:
        self._mapper, self._transforms, self._show = mapper, transforms, show

    def query(self, message: Any) -> dict[str, Any]:
        request, header = self.request_of(message)
        matches = self._mapper.filled_scene().query(request)
        self._show(request)
        return {
            "header": header,
            "matches": [match_message(match) for match in matches],
            "message": "" if matches else nothing_matches(request),
        }

    def request_of(self, message: Any) -> tuple[Request, Header]:
        """And the header of its answer."""
        if message.text.strip() and len(message.image.data):
            raise GeozeError("the query has both text and an image: give one of them")
        corners = [coordinates(message.region_min), coordinates(message.region_max)]
        request = Request(
            decode_colour(message.image) if len(message.image.data) else message.text,
            without=message.without,
            region=corners if np.any(corners) else None,
            limit=message.limit or DEFAULT_LIMIT,
        )
        self._mapper.filled_scene()
        header, frame = self._mapper.header, message.frame_id.lstrip("/")
        request.frame = self._pose(frame, 0)
        return request, Header(frame_id=frame or header.frame_id, stamp=header.stamp)

    def label_points(self, message: Any) -> dict[str, Any]:
        count = message.count or 3
        points = checked_points([coordinates(point) for point in message.points], count)
        if self._mapper.live is None:
            labels = [PointLabels()] * len(points)
        else:
            pose = self._pose(message.header.frame_id.lstrip("/"), stamp_ns(message))
            labels = self._mapper.scene().label_points(points @ pose[:3, :3].T + pose[:3, 3], count)
        messages = {each: point_labels_message(each) for each in set(labels)}
        return {"labels": [messages[each] for each in labels]}

    def in_map(self, frame: str, point: Point) -> np.ndarray:
        return (self._pose(frame.lstrip("/"), 0) @ [*coordinates(point), 1])[:3]

    def _pose(self, frame: str, stamp: int) -> np.ndarray:
        return np.eye(4) if frame in ("", self._mapper.frame) else self._transforms.locate(frame, stamp)


def nothing_matches(request: Request) -> str:
    if isinstance(request.thing, str):
        return f"nothing in the map matches {request.thing!r}, read as English"
    return "nothing in the map matches the image"
