"""The `geoze` node: finds the sensors, hands their data to the mapper, and serves its results."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import rclpy.task
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2

from geoze_ros.config import Config
from geoze_ros.errors import FrameError, GeozeError, one_line
from geoze_ros.msg import LabelSet
from geoze_ros.query.vocabulary import read_vocabulary
from geoze_ros.ros.diagnostics import Diagnostics
from geoze_ros.ros.discovery import Sensors, discover
from geoze_ros.ros.inputs import Inputs
from geoze_ros.ros.mapper import Mapper
from geoze_ros.ros.parameters import declare_settings, take_settings
from geoze_ros.ros.transforms import Transforms
from geoze_ros.ros.workers import start_workers
from geoze_ros.sensors.poses import still_sensor_note
from geoze_ros.srv import Query, SetLabels

_TICK, _DISCOVERY_PERIOD, _DIAGNOSTICS_PERIOD = 0.025, 0.5, 1.0
# Publishers take a moment to show up in the graph; their absence is no news before that.
_GRACE = 3.0
# A large map is published less often, so that it takes at most this share of the time.
_PUBLISHING_SHARE = 0.1
_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class GeozeNode(Node):
    def __init__(self) -> None:
        super().__init__("geoze", automatically_declare_parameters_from_overrides=True)
        self._settings = take_settings(self)
        self._config = Config.load(self._settings)
        read_vocabulary(self._config.labels)  # fail now rather than after the model has loaded

        self._transforms = Transforms(self, self._config.fixed_frame)
        self._inputs: Inputs | None = None
        self._candidate: Sensors | None = None
        self._map_frame = ""
        self._started = self._next_cloud = self._next_frame = time.monotonic()

        clouds = self.create_publisher(PointCloud2, "~/cloud", _LATCHED)
        self._mapping, self._encoding, self._answering = start_workers()
        self._mapper = Mapper(clouds, self.create_publisher(LabelSet, "~/labels", _LATCHED), self._encoding)
        diagnostics = Diagnostics(self, self._mapper)
        self._report = diagnostics.report
        self._wake = self.create_guard_condition(self._feed_mapper)
        self.get_logger().info(f"Loading {self._config.model}. The first run downloads the weights.")
        self._start(self._load)
        self._job_is_vital = True

        services = ReentrantCallbackGroup()
        self.create_service(Query, "~/query", self._on_query, callback_group=services)
        self.create_service(SetLabels, "~/set_labels", self._on_set_labels, callback_group=services)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may stand still
        self.create_timer(_TICK, self._feed_mapper, clock=steady)
        self.create_timer(_DISCOVERY_PERIOD, self._watch_sensors, clock=steady)
        self.create_timer(_DIAGNOSTICS_PERIOD, diagnostics.publish, clock=steady)

    def destroy_node(self) -> None:
        for pool in (self._mapping, self._encoding, self._answering):
            pool.shutdown(cancel_futures=True)
        super().destroy_node()

    def _load(self) -> None:
        self._mapper.load(self._config)
        self.get_logger().info("Model ready")

    def _watch_sensors(self) -> None:
        if self._inputs:
            self._inputs.check()
        try:
            sensors = discover(self, self._config, self._inputs.sensors.rig if self._inputs else None)
        except GeozeError as error:
            if not self._inputs and time.monotonic() - self._started > _GRACE:
                self._report(FrameError("topics", str(error)))
            return
        # A driver's topics appear one by one, so act only on what two looks agree on.
        settled, self._candidate = sensors == self._candidate, sensors
        if not settled or (self._inputs and sensors == self._inputs.sensors):
            return
        if self._inputs:
            self._inputs.close()
        else:
            self._config = Config.load(sensors.rig.preset, self._settings)
            declare_settings(self, self._config)
        self._inputs = Inputs(self, sensors, self._transforms, self._config.sync_tolerance, self._report)
        self.get_logger().info(f"Listening to {sensors.rig}")

    def _feed_mapper(self) -> None:
        """Gives the mapping thread one job at a time, so that it always starts on the newest data."""
        if not self._job.done():
            return
        if error := self._job.exception():
            self._start(lambda: None)
            if self._job_is_vital:
                raise error
            self._report(error if isinstance(error, FrameError) else FrameError("failure", _describe(error)))
        self._job_is_vital = False
        if self._inputs is None:
            return
        if self._transforms.fixed_frame != self._map_frame:
            self._begin_map()
        elif self._mapper.should_publish() and time.monotonic() >= self._next_cloud:
            self._start(self._publish)
        elif self._mapper.has_features_waiting():
            self._start(self._mapper.fuse_features)
        elif time.monotonic() >= self._next_frame and (capture := self._inputs.next_capture()):
            self._next_frame = max(self._next_frame + 1 / self._config.max_rate, time.monotonic() - _TICK)
            self._start(self._mapper.observe, capture)

    def _begin_map(self) -> None:
        if self._map_frame:
            self.get_logger().warning(
                f"TF has changed above {self._map_frame}, so the map starts again: set `fixed_frame` to keep one frame"
            )
        self._map_frame = self._transforms.fixed_frame
        config = Config.load(vars(self._config), {"fixed_frame": self._map_frame})
        self.get_logger().info(f"Mapping in frame {self._map_frame} with voxels of {config.voxel_size:g} m")
        if self._transforms.assumes_still:
            self.get_logger().warning(still_sensor_note(self._map_frame))
        self._start(self._mapper.begin, config)
        self._job_is_vital = True

    def _publish(self) -> None:
        start = time.monotonic()
        self._mapper.publish()
        self._next_cloud = start + max(self._config.publish_period, (time.monotonic() - start) / _PUBLISHING_SHARE)

    def _start(self, work: Callable[..., None], *arguments: Any) -> None:
        self._job = self._mapping.submit(work, *arguments)
        self._job.add_done_callback(lambda _: self._wake.trigger())

    async def _on_query(self, request: Query.Request, response: Query.Response) -> Query.Response:
        if answer := await self._answer(response, self._mapper.query, request.text):
            response.header, response.matches = answer
        return response

    async def _on_set_labels(self, request: SetLabels.Request, response: SetLabels.Response) -> SetLabels.Response:
        await self._answer(response, self._mapper.set_labels, request.labels)
        return response

    async def _answer(self, response: Any, work: Callable[[Any], Any], argument: Any) -> Any:
        """Runs `work` in the answering thread while the executor goes on, and fills in `success` and `message`."""
        finished = rclpy.task.Future(executor=self.executor)

        def wake(_: Any) -> None:
            finished.set_result(None)
            self._wake.trigger()

        job = self._answering.submit(work, argument)
        job.add_done_callback(wake)
        await finished
        if error := job.exception():
            response.message = _describe(error)
            return None
        response.success = True
        return job.result()


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, GeozeError) else f"{type(error).__name__}: {one_line(error)}"
