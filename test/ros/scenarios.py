"""Run by test_node.py inside the built workspace."""

import numpy as np
import pytest
import rclpy
from geoze_ros.srv import Query, SetLabels
from world import MOTORCYCLE

from ros.robot import BASE, Robot

IN_ODOM = BASE[:3, :3] @ MOTORCYCLE + BASE[:3, 3]
LABELS = "floor, motorcycle, wall, shelves, box"


@pytest.fixture
def robot(tmp_path):
    rclpy.init()
    robot = Robot(tmp_path)
    yield robot
    robot.stop()
    rclpy.shutdown()
    assert "Traceback" not in robot.log, robot.log


def check_motorcycle(robot, place, label):
    robot.wait(lambda: robot.cloud and robot.labels)
    assert robot.cloud.header.frame_id == "odom"
    assert robot.labels.names[label] == "motorcycle"
    points = robot.points()
    assert points.dtype.names == ("x", "y", "z", "rgb", "label", "confidence")
    near = np.linalg.norm(np.stack([points[axis] for axis in "xyz"], axis=1) - place, axis=1) < 0.35
    near &= points["z"] > 0.1  # off the floor
    assert near.sum() >= 5
    assert (points["label"][near] == label).mean() > 0.8
    assert (points["label"] == label).mean() < 0.5
    assert ((points["confidence"] > 0) & (points["confidence"] <= 1)).all()
    colour = robot.labels.colors[label]
    packed = round(colour.r * 255) << 16 | round(colour.g * 255) << 8 | round(colour.b * 255)
    assert (points["rgb"].view("<u4")[points["label"] == label] == packed).all()

    answer = robot.call(Query, text="motorcycle")
    assert answer.success and answer.header.frame_id == "odom"
    centre = answer.matches[0].center
    assert np.linalg.norm(np.array([centre.x, centre.y, centre.z]) - place) < 0.4


def test_rgbd_then_lidar(robot):
    robot.launch(labels=LABELS)
    robot.watch_cloud()
    robot.send_mounts()
    robot.add_colour(), robot.add_depth(), robot.add_info()
    check_motorcycle(robot, IN_ODOM, label=1)
    assert "voxels of 0.05 m" in robot.log

    # With the sensors silent, new labels can only come from the map.
    for publisher, *_ in robot.streams.values():
        robot.node.destroy_publisher(publisher)
    robot.streams.clear()
    assert not robot.call(SetLabels, labels=["wall", "Wall"]).success
    assert not robot.call(Query, text=" ").success
    assert robot.call(Query, text="giraffe").matches == []
    assert robot.call(SetLabels, labels=["wall", "shelves", "floor", "box", "door", "motorcycle"]).success
    robot.wait(lambda: len(robot.labels.names) == 6 and robot.points()["label"].max() == 5)
    check_motorcycle(robot, IN_ODOM, label=5)

    # A LiDAR takes over, elsewhere and at an earlier time, as when another bag is played.
    robot.base, robot.clock_offset = BASE + np.outer([8, 0, 0, 0], [0, 0, 0, 1]), -(10**11)
    robot.add_colour(compressed=True), robot.add_lidar(), robot.add_info()
    moved = IN_ODOM + np.array([8, 0, 0])
    robot.wait(lambda: robot.points()["x"].max() > moved[0])
    centres = [[m.center.x, m.center.y, m.center.z] for m in robot.call(Query, text="motorcycle").matches[:2]]
    np.testing.assert_allclose(sorted(centres), [IN_ODOM, moved], atol=0.4)
    assert robot.stop() == [0]


def test_lidar_gets_outdoor_settings_and_a_late_subscriber_gets_the_map(robot):
    robot.launch()
    robot.send_mounts()
    robot.add_colour(compressed=True), robot.add_lidar(), robot.add_info()
    robot.wait(lambda: robot.call(Query, text="motorcycle").success)
    robot.streams.clear()
    robot.watch_cloud()
    robot.wait(lambda: robot.labels)
    assert "road" in robot.labels.names and "voxels of 0.2 m" in robot.log
    check_motorcycle(robot, IN_ODOM, label=robot.labels.names.index("motorcycle"))


def test_demo(robot):
    robot.has_odometry = False
    robot.launch(demo=True)
    robot.watch_cloud()
    check_motorcycle(robot, MOTORCYCLE, label=0)
    assert set(robot.stop()) == {0}


def test_says_what_is_missing_and_maps_once_it_is_there(robot):
    robot.has_odometry = False
    robot.launch(labels=LABELS, fixed_frame="odom")
    robot.watch_cloud()
    robot.wait(lambda: "no depth image or PointCloud2 topic" in robot.log)
    assert "the map is empty" in robot.call(Query, text="chair").message
    robot.add_colour(), robot.add_depth()
    robot.wait(lambda: "no CameraInfo for /camera/color/image_raw" in robot.log)
    robot.add_info()
    robot.wait(lambda: "no transform from optical to odom" in robot.log)
    robot.send_mounts()
    robot.has_odometry = True
    check_motorcycle(robot, IN_ODOM, label=1)


def test_a_missing_model_ends_it_with_one_line(robot, tmp_path):
    (tmp_path / "settings.yaml").write_text("pretrained: missing.safetensors")
    robot.launch(config=str(tmp_path / "settings.yaml"))
    robot.wait(lambda: robot.processes[0].poll() is not None)
    assert robot.log.count("geoze: cannot load model") == 1
