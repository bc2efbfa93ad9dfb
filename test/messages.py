"""Sensor messages and bags for tests, made with rosbags."""

import sqlite3
from contextlib import closing

import cv2
import numpy as np
import yaml
from rosbags.convert import convert
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation
from world import CAMERA, looking, render

STORE = get_typestore(Stores.ROS2_HUMBLE)
START = 1_700_000_000


def make(kind, *values, **fields):
    return STORE.types[kind.replace("/", "/msg/")](*values, **fields)


def header(frame="optical", seconds=0.0):
    stamp = make("builtin_interfaces/Time", *divmod(START * 10**9 + round(seconds * 1e9), 10**9))
    return make("std_msgs/Header", stamp, frame)


def as_bytes(data):
    return np.frombuffer(data, np.uint8)


def image(pixels, encoding, head=None, padding=0):
    rows = np.pad(as_bytes(pixels.tobytes()).reshape(len(pixels), -1), ((0, 0), (0, padding)))
    big = int(pixels.dtype.byteorder == ">")
    return make("sensor_msgs/Image", head or header(), *pixels.shape[:2], encoding, big, rows.shape[1], rows.ravel())


def compressed(pixels, format, head=None, prefix=b""):
    data = as_bytes(prefix + cv2.imencode(".png", pixels)[1].tobytes())
    return make("sensor_msgs/CompressedImage", head or header(), format, data)


def info(camera=CAMERA, head=None):
    k = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    matrices = np.array(camera.distortion, float), k.ravel(), np.eye(3).ravel(), np.pad(k, ((0, 0), (0, 1))).ravel()
    roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return make(
        "sensor_msgs/CameraInfo", head or header(), camera.height, camera.width, camera.model, *matrices, 0, 0, roi
    )


def cloud(points, head=None, real="<f4", offset=0, rows=1, padding=0):
    size = np.dtype(real).itemsize
    packed = np.pad(as_bytes(points.astype(real).tobytes()).reshape(len(points), 3 * size), ((0, 0), (offset, offset)))
    data = np.pad(packed.reshape(rows, -1), ((0, 0), (0, padding)))
    fields = [make("sensor_msgs/PointField", axis, offset + i * size, 6 + size // 4, 1) for i, axis in enumerate("xyz")]
    layout = fields, real[0] == ">", packed.shape[1], data.shape[1]
    return make(
        "sensor_msgs/PointCloud2", head or header("lidar"), rows, len(points) // rows, *layout, data.ravel(), False
    )


def structured_cloud(points):
    """From a (rows, columns) array with named fields."""
    codes = {"u1": 2, "u2": 4, "u4": 6, "f4": 7, "f8": 8}
    fields = [
        make("sensor_msgs/PointField", name, at, codes[kind.str[1:]], 1)
        for name, (kind, at) in points.dtype.fields.items()
    ]
    layout = fields, False, points.itemsize, points[0].nbytes
    return make("sensor_msgs/PointCloud2", header("lidar"), *points.shape, *layout, as_bytes(points.tobytes()), False)


def odometry(pose, seconds):
    link, zero = tf("", "", pose).transforms[0].transform, make("geometry_msgs/Vector3", 0, 0, 0)
    place = make("geometry_msgs/Pose", make("geometry_msgs/Point", *pose[:3, 3]), link.rotation)
    twist = make("geometry_msgs/TwistWithCovariance", make("geometry_msgs/Twist", zero, zero), np.zeros(36))
    place = make("geometry_msgs/PoseWithCovariance", place, np.zeros(36))
    return make("nav_msgs/Odometry", header("odom", seconds), "base_link", place, twist)


def tf(parent, child, pose, seconds=0.0):
    rotation = make("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
    transform = make("geometry_msgs/Transform", make("geometry_msgs/Vector3", *pose[:3, 3]), rotation)
    return make(
        "tf2_msgs/TFMessage", [make("geometry_msgs/TransformStamped", header(parent, seconds), child, transform)]
    )


def write_bag(path, entries, storage="MCAP"):
    """`entries` are (seconds, topic, message)."""
    with Writer(path, version=9, storage_plugin=StoragePlugin[storage]) as writer:
        connections = {}
        for seconds, topic, message in sorted(entries, key=lambda entry: entry[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=STORE)
            time = START * 10**9 + round(seconds * 1e9)
            writer.write(connections[topic], time, STORE.serialize_cdr(message, message.__msgtype__))
    return path


def bag_in_form(folder, entries, form):
    bag = write_bag(folder / "bag", entries, "SQLITE3" if "SQLITE3" in form else "MCAP")
    if "ROS 1" in form or "zstd" in form:
        name, codec = (
            "old.bag" if "ROS 1" in form else "packed",
            next((c for c in ("lz4", "bz2", "zstd") if c in form), None),
        )
        mode = next((mode for mode in ("message", "storage") if mode in form), "file")
        convert(
            [bag],
            bag := folder / name,
            "sqlite3" if "SQLITE3" in form else "mcap",
            9,
            codec,
            mode,
            None,
            None,
            [],
            [],
            [],
            [],
        )
    if "no definitions" in form:
        with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
            database.execute("DELETE FROM message_definitions")
    if "split" in form:
        for index in range(11):
            part = [entry for entry in entries if int(np.clip(entry[0] * 20, 0, 10)) == index]
            (write_bag(folder / f"part_{index}", part) / f"part_{index}.mcap").rename(bag / f"bag_{index}.mcap")
        (bag / "bag.mcap").unlink()
        metadata = yaml.safe_load((bag / "metadata.yaml").read_text())
        metadata["rosbag2_bagfile_information"]["relative_file_paths"] = [f"bag_{index}.mcap" for index in range(11)]
        (bag / "metadata.yaml").write_text(yaml.dump(metadata))
    if "no metadata" in form:
        (bag / "metadata.yaml").unlink()
    return next(bag.glob("bag.*")) if "as a file" in form else bag


def turning(seconds):
    return looking((0, 0.5 * seconds, 1.2), yaw=-1.0 * seconds + 0.2)


def rgbd_entries(colour_delay=0.04, frames=3):
    """A camera that moves and turns quickly. No transform, colour or depth message shares a stamp with another."""
    entries = [(t, "/tf", tf("odom", "optical", turning(t), t)) for t in np.arange(-0.07, 0.2 * frames + 0.5, 0.1)]
    for t in np.arange(frames) * 0.2:
        late = t + colour_delay
        entries += [
            (t, "/cam/depth/image_raw", image(render(turning(t))[1], "32FC1", header(seconds=t))),
            (late, "/cam/color/image_raw", image(render(turning(late))[0], "rgb8", header(seconds=late))),
            (late, "/cam/color/camera_info", info(head=header(seconds=late))),
        ]
    return entries
