"""Which topics to map from, chosen among those of a bag or a live graph."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from geoze_ros.config import Config
from geoze_ros.errors import GeozeError

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
INFO_TYPE = "sensor_msgs/msg/CameraInfo"
ODOMETRY_TYPE = "nav_msgs/msg/Odometry"

_NOT_COLOUR = re.compile(
    r"(^|[/_])(infra\d*|ir|disparity|confidence|mask|overlay|(range|signal|reflec|nearir)_image)($|[/_])"
)
_COLOUR_NAMES = ("color", "colour", "rgb")
_ALIGNED = re.compile(r"registered|to_color|to_rgb")
_TRANSPORT = re.compile(r"/compressed(Depth)?$")


@dataclass(frozen=True)
class Rig:
    """The chosen topics. `infos` gives the CameraInfo topic of each colour and depth topic."""

    colours: tuple[str, ...]
    depths: tuple[str, ...]
    clouds: tuple[str, ...]
    infos: Mapping[str, str]

    @property
    def ranges(self) -> tuple[str, ...]:
        return self.depths + self.clouds

    @property
    def preset(self) -> str:
        """The settings that suit this kind of sensor."""
        return "outdoor" if self.clouds else "indoor"

    def colours_for(self, range_topic: str) -> tuple[str, ...]:
        """A cloud is seen by every camera; a depth image by those nearest to it in name."""
        if range_topic in self.clouds:
            return self.colours
        closest = max(_shared_parts(range_topic, colour) for colour in self.colours)
        return tuple(colour for colour in self.colours if _shared_parts(range_topic, colour) == closest)

    def __str__(self) -> str:
        kinds = {"rgb": self.colours, "depth": self.depths, "cloud": self.clouds}
        return "; ".join(f"{kind} {', '.join(topics)}" for kind, topics in kinds.items() if topics)


def find_rig(types: Mapping[str, str], config: Config) -> Rig:
    """Take the topics that `config` names, and find the others. `types` maps each topic to its message type."""
    images = sorted(topic for topic, kind in types.items() if kind in IMAGE_TYPES)
    all_clouds = sorted(topic for topic, kind in types.items() if kind == CLOUD_TYPE)
    all_infos = sorted(topic for topic, kind in types.items() if kind == INFO_TYPE)

    colours = _named(config.rgb, "rgb", images)
    depths = _named(config.depth, "depth", images)
    clouds = _named(config.cloud, "cloud", all_clouds)
    if not depths and not clouds:
        depths, clouds = _find_range_sensors(
            images, [each for each in all_clouds if not _is_our_output(each, types)], all_infos
        )
    if not colours:
        images = [topic for topic in images if not _is_our_output(topic, types)]
        found = [topic for topic in images if _TRANSPORT.sub("", topic) not in depths and not _is_depth(topic)]
        colours = _one_per_camera(
            [topic for topic in found if topic not in depths and not _NOT_COLOUR.search(topic)], all_infos
        )
        if not colours:
            raise GeozeError(f"no colour image topic: provide one, or name it with `rgb` ({_list(images)})")
        if not clouds:  # a stereo camera's left and right images add nothing to its main one
            colours = sorted({_partner(depth, colours) for depth in depths})
    if not config.depth:  # nor does raw depth to aligned depth
        ranked = sorted(
            depths, key=lambda depth: (_shared_parts(depth, _partner(depth, colours)), bool(_ALIGNED.search(depth)))
        )
        depths = sorted({_partner(depth, colours): depth for depth in ranked}.values())

    named_infos = _named(config.camera_info, "camera_info", all_infos)
    if named_infos and len(named_infos) != len(colours):
        raise GeozeError(f"`camera_info` needs one topic for each of {', '.join(colours)}, in that order")
    infos = dict(zip(colours, named_infos, strict=False))
    for topic in colours + depths:
        info = infos.get(topic) or _info_of(topic, all_infos)
        if info is None and topic in depths and len(colours) == 1:
            info = infos[colours[0]]  # registered depth often has no CameraInfo of its own
        if info is None:
            raise GeozeError(
                f"no CameraInfo for {topic}: provide {_namespace(topic)}/camera_info, "
                f"or name it with `camera_info` ({_list(all_infos)})"
            )
        infos[topic] = info
    return Rig(tuple(colours), tuple(depths), tuple(clouds), infos)


def find_odometry(types: Mapping[str, str], config: Config) -> str | None:
    topics = sorted(topic for topic, kind in types.items() if kind == ODOMETRY_TYPE)
    chosen = _named(config.odometry, "odometry", topics) or topics
    if len(chosen) > 1:
        raise GeozeError(f"TF shows no motion, and there are several odometry topics: set `odometry` ({_list(chosen)})")
    return next(iter(chosen), None)


def is_rectified(topic: str) -> bool:
    return re.search(r"(^|[/_])rect(ified)?($|[/_])", topic) is not None


def _named(setting: str, name: str, available: list[str]) -> list[str]:
    chosen = []
    for topic in setting.replace(",", " ").split():
        full = "/" + topic.strip("/")
        forms = [form for form in (full, f"{full}/compressedDepth", f"{full}/compressed") if form in available]
        if not forms:
            similar = difflib.get_close_matches(full, available, n=8, cutoff=0)
            raise GeozeError(f"topic {topic} is missing or of the wrong type: correct `{name}` ({_list(similar)})")
        chosen.append(forms[0])
    return chosen


def _find_range_sensors(images: list[str], clouds: list[str], infos: list[str]) -> tuple[list[str], list[str]]:
    """Depth images, or else one cloud."""
    depths = [topic for topic in images if _is_depth(topic)]
    if not depths and not clouds:
        depths = [topic for topic in images if "/stereo/image_raw" in topic]  # as OAK cameras name theirs
    if depths:
        return _one_per_camera(depths, infos), []
    if not clouds:
        raise GeozeError(f"no depth image or PointCloud2 topic: provide one, or name it with `depth` ({_list(images)})")
    if len(clouds) > 1:
        raise GeozeError(f"several PointCloud2 topics: name the sensors with `cloud` ({_list(clouds)})")
    return [], clouds


def _partner(depth: str, colours: list[str]) -> str:
    return max(colours, key=lambda colour: (_shared_parts(depth, colour), _namespace(colour).endswith(_COLOUR_NAMES)))


def _is_our_output(topic: str, types: Mapping[str, str]) -> bool:
    node = re.sub(r"/(query/cloud|cloud|scan|overlay(/compressed)?)$", "", topic)
    return node != topic and (node.endswith("/geoze") or types.get(f"{node}/labels") == "geoze_ros/msg/LabelSet")


def _is_depth(topic: str) -> bool:
    *_, folder, leaf = re.sub(r"depth_?cam|to_depth", "", _TRANSPORT.sub("", topic).lower()).split("/")
    return "depth" in leaf or ("depth" in folder and leaf not in _COLOUR_NAMES)


def _one_per_camera(topics: list[str], infos: list[str]) -> list[str]:
    """Drop other transports and variants of the same image."""
    topics = [topic for topic in topics if _info_of(topic, infos)] or topics

    def preference(topic: str) -> tuple[bool, ...]:
        # image_transport advertises every transport for every image, whether it suits or not.
        transport = (topic.endswith("/compressed" if _is_depth(topic) else "Depth"), bool(_TRANSPORT.search(topic)))
        return "mono" in topic or "gray" in topic, *transport, not is_rectified(topic)

    best: dict[str, str] = {}
    for topic in sorted(topics, key=preference):
        best.setdefault(_namespace(topic), topic)
    return sorted(best.values())


def _info_of(topic: str, infos: list[str]) -> str | None:
    """The CameraInfo beside an image topic, or else the only one in its namespace or in the one above."""
    namespace = _namespace(topic)
    for candidate in (f"{namespace}/camera_info", f"{_TRANSPORT.sub('', topic)}/camera_info"):
        if candidate in infos:
            return candidate
    for folder in (namespace, _namespace(namespace)):
        beside = [info for info in infos if _namespace(info) == folder]
        if len(beside) == 1:
            return beside[0]
    return None


def _namespace(topic: str) -> str:
    return _TRANSPORT.sub("", topic).rpartition("/")[0]


def _shared_parts(a: str, b: str) -> int:
    """How many leading name parts two topics share."""
    pairs = zip(a.split("/"), b.split("/"), strict=False)
    return next((index for index, (x, y) in enumerate(pairs) if x != y), len(a))


def _list(topics: list[str]) -> str:
    return f"found: {', '.join(topics)}" if topics else "found none"
