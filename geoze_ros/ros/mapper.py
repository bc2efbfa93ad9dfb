"""The node's slow work: loading the model, mapping, labelling and answering. None of it runs in a callback."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from rclpy.publisher import Publisher
from std_msgs.msg import Header

from geoze_ros.config import Config
from geoze_ros.device import choose_device
from geoze_ros.encoders import Encoder
from geoze_ros.encoders.clip import ClipEncoder
from geoze_ros.errors import GeozeError
from geoze_ros.msg import Match
from geoze_ros.query.lexicon import BACKGROUND
from geoze_ros.query.vocabulary import parse_labels
from geoze_ros.ros.messages import cloud_message, labels_message, match_message
from geoze_ros.scene import Scene
from geoze_ros.sensors.capture import Capture


class Mapper:
    """One thread calls `load`, `integrate` and `publish`; another `query` and `set_labels`."""

    def __init__(self, clouds: Publisher, labels: Publisher) -> None:
        self._clouds, self._labels = clouds, labels
        self._encoder: Encoder
        self._scene: Scene | None = None
        self._chosen_labels: Sequence[str] | None = None
        self._header = Header()
        # Keeps a cloud from being published after the labels of a newer vocabulary.
        self._lock = threading.Lock()
        self._has_news = self._has_new_labels = False
        self._audience = 0

    def load(self, config: Config) -> None:
        self._encoder = ClipEncoder(config, choose_device(config.device))
        self._encoder.encode_text(BACKGROUND, remember=True)  # or the first query would wait for it

    def begin(self, config: Config) -> None:
        """Start an empty map."""
        scene = Scene(config, self._encoder, rolling=True)
        with self._lock:
            scene.set_labels(self._chosen_labels or config.labels)
            self._scene, self._header = scene, Header(frame_id=config.fixed_frame)
            self._labels.publish(labels_message(scene.vocabulary))

    def integrate(self, capture: Capture) -> None:
        if self._scene is not None and self._scene.integrate(capture.frame()):
            self._scene.refine()
            self._header = Header(frame_id=self._header.frame_id, stamp=capture.ranges.message.header.stamp)
            self._has_news = True

    def should_publish(self) -> bool:
        """Only for a subscriber, or to replace a latched cloud whose labels now mean something else."""
        audience = self._clouds.get_subscription_count()
        self._has_news |= audience > self._audience and bool(self._scene)
        self._audience = audience
        return self._has_new_labels or (self._has_news and audience > 0)

    def publish(self) -> None:
        with self._lock:
            self._has_news = self._has_new_labels = False
            if self._scene is not None:
                self._clouds.publish(cloud_message(self._scene.label(), self._header))

    def query(self, text: str) -> tuple[Header, list[Match]]:
        scene, header = self._scene, self._header
        if not scene:
            raise GeozeError("the map is empty: the node's log says what it is waiting for")
        return header, [match_message(match) for match in scene.query(text)]

    def set_labels(self, labels: Sequence[str]) -> None:
        vocabulary = parse_labels(labels)
        if self._scene is not None:  # the slow part, before taking the lock
            self._encoder.encode_text([name for label in vocabulary for name in (label.name, *label.synonyms)], True)
        with self._lock:
            if self._scene is not None:
                self._scene.set_labels(labels)
                self._has_new_labels = bool(self._scene)
            self._chosen_labels = labels
            self._labels.publish(labels_message(vocabulary))
