"""The node's rows of docs/speed.md. speed.py runs this inside a built workspace, and gives it U."""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import rclpy
from accuracy import RememberingEncoder
from common import in_units, print_row, seconds, shifted, vga_capture
from geoze_ros.srv import Query
from ros.robot import LATCHED, Robot
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from geoze_ros import Config, Frame, Scene
from geoze_ros.query.lexicon import BACKGROUND
from geoze_ros.ros.messages import cloud_message

SPEED = 0.5  # m/s sideways, so that the encoder never rests


def publishing(unit):
    (image, depth, camera, pose), scene = vga_capture(), Scene(Config(), RememberingEncoder(Config()))
    while len(scene) < 1_000_000:
        scene.integrate(Frame.from_rgbd(image, depth, camera, shifted(pose, len(scene) / 500)))
    scene.refine()
    publisher = rclpy.create_node("benchmark").create_publisher(PointCloud2, "~/cloud", LATCHED)
    cost = seconds(lambda _: publisher.publish(cloud_message(scene.label(), Header())))
    print_row("Build and publish a `~/cloud` of 1M points", in_units(cost, unit), "0.1 U")


def at_camera_rate():
    """The camera and this subscriber run on the same cores as the node."""
    robot, start, leap = Robot(Path.cwd(), period=1 / 30), time.monotonic(), [0.0]
    robot.image, robot.depth, robot.camera, robot.mount = vga_capture()
    robot.node.create_timer(
        1 / 30, lambda: setattr(robot, "base", shifted(np.eye(4), leap[0], SPEED * (time.monotonic() - start)))
    )
    robot.launch()
    try:
        robot.watch_cloud(), robot.send_mounts(), robot.add_colour(), robot.add_depth(), robot.add_info()
        robot.wait(lambda: robot.cloud)
        robot.statuses.clear()
        words, answers, labelled = (f"a small {word}" for word in itertools.cycle(BACKGROUND)), [], []
        for _ in range(15):
            for _ in range(4):
                until = time.monotonic() + 1
                answers.append(seconds(lambda text: robot.call(Query, text=text), [next(words)]))
                robot.wait(lambda until=until: time.monotonic() > until)
            leap[0] += 10
            arrived = lambda: robot.points()["x"].max() > leap[0] + 2  # noqa: E731
            labelled.append(seconds(robot.wait, [arrived]))
    finally:
        robot.stop()
    rates, delays = (
        [float(status[key]) for status in robot.statuses] for key in ("frames per second", "delay in seconds")
    )
    print_row(
        "Live at 30 Hz: geometry",
        f"{np.mean(rates):.0f} Hz, {np.median(delays[-10:]):.2f} s behind after a minute",
        "10 Hz, no backlog",
    )
    print_row(
        "Live: a new surface is labelled", f"median {np.median(labelled):.2f} s, at most {max(labelled):.2f} s", "1 s"
    )
    print_row("Live: `~/query`, 95th percentile", f"{1000 * np.percentile(answers, 95):.0f} ms", "250 ms")


if __name__ == "__main__":
    rclpy.init()
    at_camera_rate()
    publishing(float(sys.argv[1]))
    rclpy.shutdown()
