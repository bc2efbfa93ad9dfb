"""Run by test_node.py inside the built workspace."""

import time

import numpy as np
import pytest
import rclpy
from geoze_ros.srv import LoadMap, Query, SaveMap, SetLabels
from std_srvs.srv import Trigger
from world import MOTORCYCLE, shifted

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
    assert (points["label"][near] == label).mean() > 0.65  # of as few as ten voxels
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


def test_maps_are_kept_resumed_and_guarded(robot, tmp_path):
    folder, settings = tmp_path / "maps", tmp_path / "settings.yaml"
    settings.write_text(f"map_folder: {folder}")
    arguments = {"labels": LABELS, "config": str(settings), "map_name": "hall", "fixed_frame": "odom"}
    robot.launch(**arguments)
    robot.send_mounts()
    robot.add_colour(), robot.add_depth(), robot.add_info()
    robot.wait(lambda: robot.call(Query, text="motorcycle").success)
    assert robot.stop() == [0]

    robot.streams.clear()
    robot.launch(**arguments)
    robot.watch_cloud()
    check_motorcycle(robot, IN_ODOM, label=1)
    assert robot.call(SaveMap, name="copy").success and not robot.call(SaveMap, name="copy").success
    (folder / "link.geoze").symlink_to(tmp_path / "outside")
    for name in ("../outside", str(tmp_path / "outside"), "", "link"):
        assert not robot.call(SaveMap, name=name, overwrite=True).success
    assert not list(tmp_path.glob("outside*"))
    (folder / "broken.geoze").write_bytes((folder / "copy.geoze").read_bytes()[:-9])
    assert "damaged" in robot.call(LoadMap, name="broken").message
    assert robot.call(Query, text="motorcycle").matches

    assert robot.call(Trigger).success and (folder / "hall.previous.geoze").exists()
    robot.wait(lambda: robot.cloud.width == 0)
    robot.cloud = None
    assert robot.call(LoadMap, name="copy").success
    check_motorcycle(robot, IN_ODOM, label=1)


def test_odometry_on_simulated_time_in_a_utm_frame(robot):
    utm = np.array([500_000.0, 5_400_000.0, 0])
    robot.has_odometry, robot.clock_offset, robot.base = False, 50 * 10**9 - time.time_ns(), shifted(*utm) @ BASE
    robot.launch(labels=LABELS, use_sim_time=True)
    robot.watch_cloud(), robot.send_mounts(), robot.add_odometry_topic()
    robot.add_colour(), robot.add_depth(), robot.add_info()
    robot.wait(
        lambda: (
            robot.cloud
            and robot.cloud.header.frame_id.startswith("odom")
            and robot.cloud.header.frame_id in robot.offsets
        )
    )
    points = robot.points()
    xyz = np.stack([points[axis] for axis in "xyz"], axis=1) + robot.offsets[robot.cloud.header.frame_id] - utm
    assert len(np.unique(xyz[:, 1].round(2))) > 200
    assert np.linalg.norm(np.median(xyz[points["label"] == 1], axis=0) - IN_ODOM) < 0.3


def test_bad_messages_are_counted_and_outlived(robot):
    robot.launch(labels=LABELS)
    robot.send_mounts()
    robot.add_colour(), robot.add_depth(), robot.add_info()
    robot.wait(lambda: robot.call(Query, text="motorcycle").success)
    robot.streams.pop("/camera/color/camera_info")  # what it sent is remembered

    (_, _, depth), since = robot.streams["/camera/aligned_depth_to_color/image_raw"], len(robot.statuses)
    depth.encoding = "8UC3"
    robot.wait(
        lambda: any("publish 16UC1" in each["message"] and "problems: depth" in each for each in robot.statuses[since:])
    )
    depth.encoding = "16UC1"
    for offset in (10**17, -2 * time.time_ns()):  # one set of stamps from the far future, and one from before 1970
        robot.publish_once(offset)
    robot.has_odometry, until = False, time.monotonic() + 8  # long enough for the node to empty its TF buffer
    robot.wait(lambda: time.monotonic() > until)
    robot.has_odometry, robot.base = True, shifted(6, 0, 0) @ BASE
    robot.wait(lambda: len(robot.call(Query, text="motorcycle").matches) >= 2, 60)
    assert robot.log.count("Mapping in frame") == 1


def test_a_missing_model_ends_it_with_one_line(robot, tmp_path):
    (tmp_path / "settings.yaml").write_text("pretrained: missing.safetensors")
    robot.launch(config=str(tmp_path / "settings.yaml"))
    robot.wait(lambda: robot.processes[0].poll() is not None)
    assert robot.log.count("geoze: cannot load model") == 1
