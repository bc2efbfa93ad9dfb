"""The node's slow work: loading the model, mapping, labelling and answering. None of it runs in a callback."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Executor

from rclpy.publisher import Publisher
from std_msgs.msg import Header

from geoze_ros.config import Config
from geoze_ros.device import choose_device
from geoze_ros.encoders import Encoder
from geoze_ros.encoders.clip import ClipEncoder
from geoze_ros.errors import GeozeError
from geoze_ros.live import LiveMapping
from geoze_ros.msg import Match
from geoze_ros.query.lexicon import BACKGROUND
from geoze_ros.query.vocabulary import parse_labels
from geoze_ros.ros.messages import cloud_message, labels_message, match_message
from geoze_ros.scene import Scene
from geoze_ros.sensors.capture import Capture
from geoze_ros.sensors.poses import stamp_ns


class Mapper:
    """One thread calls `query` and `set_labels`, and another the rest. Images are encoded in `encoding`."""

    def __init__(self, clouds: Publisher, labels: Publisher, encoding: Executor) -> None:
        self._clouds, self._labels, self._encoding = clouds, labels, encoding
        self._encoder: Encoder
        self._scene: Scene | None = None
        self._live: LiveMapping | None = None
        self._chosen_labels: Sequence[str] | None = None
        self._header = Header()
        # Keeps a cloud from being published after the labels of a newer vocabulary.
        self._lock = threading.Lock()
        self._has_news = self._has_new_labels = self._has_features = False
        self._audience = self.frames = self.keyframes = self.stamp_ns = 0

    @property
    def voxels(self) -> int:
        return len(self._scene or ())

    def load(self, config: Config) -> None:
        self._encoder = ClipEncoder(config, choose_device(config.device))
        self._encoder.encode_text(BACKGROUND, remember=True)  # or the first query would wait for it

    def begin(self, config: Config) -> None:
        """Start an empty map."""
        scene = Scene(config, self._encoder, rolling=True)
        with self._lock:
            scene.set_labels(self._chosen_labels or config.labels)
            self._scene, self._header = scene, Header(frame_id=config.fixed_frame)
            self._live, self._has_features = LiveMapping(scene, self._encoding), False
            self._labels.publish(labels_message(scene.vocabulary))

    def observe(self, capture: Capture) -> None:
        if self._live is not None:
            self._live.observe(capture.frame())
            self._header = Header(frame_id=self._header.frame_id, stamp=capture.ranges.message.header.stamp)
            self.frames, self.stamp_ns = self.frames + 1, stamp_ns(capture.ranges.message)

    def has_features_waiting(self) -> bool:
        return self._live is not None and self._live.has_features_waiting

    def fuse_features(self) -> None:
        if self._live is not None:
            self._live.fuse_features()
            self._has_news = self._has_features = True
            self.keyframes += 1

    def should_publish(self) -> bool:
        """Only for a subscriber, or to replace a latched cloud whose labels now mean something else."""
        audience = self._clouds.get_subscription_count()
        self._has_news |= audience > self._audience and self._has_features
        self._audience = audience
        return self._has_new_labels or (self._has_news and audience > 0)

    def publish(self) -> None:
        with self._lock:
            self._has_news = self._has_new_labels = False
            if self._scene is not None:
                self._clouds.publish(cloud_message(self._scene.label(), self._header))

    def query(self, text: str) -> tuple[Header, list[Match]]:
        scene, header = self._scene, self._header
        if scene is None or not self._has_features:
            raise GeozeError("the map is empty: the node's log says what it is waiting for")
        return header, [match_message(match) for match in scene.query(text)]

    def set_labels(self, labels: Sequence[str]) -> None:
        vocabulary = parse_labels(labels)
        if self._scene is not None:  # the slow part, before taking the lock
            self._encoder.encode_text([name for label in vocabulary for name in (label.name, *label.synonyms)], True)
        with self._lock:
            if self._scene is not None:
                self._scene.set_labels(labels)
                self._has_new_labels = self._has_features
            self._chosen_labels = labels
            self._labels.publish(labels_message(vocabulary))
