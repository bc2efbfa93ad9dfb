"""Finds the sensors among the topics that have a publisher."""

from __future__ import annotations

from dataclasses import dataclass

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from geoze_ros.config import Config
from geoze_ros.sensors.topics import Rig, find_odometry, find_rig

_TOPIC_SETTINGS = ("rgb", "depth", "cloud", "camera_info")


@dataclass(frozen=True)
class Offer:
    """What every publisher of a topic can do."""

    type_name: str
    reliable: bool
    latched: bool

    def qos(self, depth: int) -> QoSProfile:
        # Best effort loses most large messages, but a reliable subscription never hears a best-effort publisher.
        return QoSProfile(
            depth=depth,
            reliability=ReliabilityPolicy.RELIABLE if self.reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if self.latched else DurabilityPolicy.VOLATILE,
        )


@dataclass(frozen=True)
class Sensors:
    rig: Rig
    offers: dict[str, Offer]


def discover(node: Node, config: Config, current: Rig | None) -> Sensors:
    """Range sensors in use stay while they are there; cameras may join them."""
    named = {
        name: ",".join(_absolute(node, topic) for topic in getattr(config, name).replace(",", " ").split())
        for name in _TOPIC_SETTINGS
    }
    # A node in a robot's namespace leaves the other robots alone, unless told otherwise.
    namespace = node.get_namespace().rstrip("/") + "/"
    scope = (
        namespace,
        *(topic.rpartition("/")[0] for topics in named.values() for topic in topics.split(",") if topic),
    )
    offers = {
        topic: offer
        for topic, types in node.get_topic_names_and_types()
        if topic.startswith(scope)
        and types[0].startswith(("sensor_msgs/", "geoze_ros/"))
        and (offer := _offer(node, topic))
    }
    if current and all(topic in offers for topic in current.ranges):
        named |= {"depth": ",".join(current.depths), "cloud": ",".join(current.clouds)}
    rig = find_rig({topic: offer.type_name for topic, offer in offers.items()}, Config.load(vars(config), named))
    return Sensors(rig, {topic: offers[topic] for topic in (*rig.colours, *rig.ranges, *rig.infos.values())})


def discover_odometry(node: Node, config: Config) -> str | None:
    named = _absolute(node, config.odometry) if config.odometry else ""
    scope = node.get_namespace().rstrip("/") + "/"
    types = {
        topic: kinds[0]
        for topic, kinds in node.get_topic_names_and_types()
        if (named or topic.startswith(scope)) and node.count_publishers(topic)
    }
    return find_odometry(types, Config(odometry=named))


def _absolute(node: Node, topic: str) -> str:
    return topic if topic.startswith("/") else f"{node.get_namespace().rstrip('/')}/{topic}"


def _offer(node: Node, topic: str) -> Offer | None:
    publishers = node.get_publishers_info_by_topic(topic)
    if not publishers:
        return None
    return Offer(
        publishers[0].topic_type,
        all(each.qos_profile.reliability == ReliabilityPolicy.RELIABLE for each in publishers),
        all(each.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for each in publishers),
    )
