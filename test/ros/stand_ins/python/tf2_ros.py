"""Stand-in for the parts of tf2_ros that the node and the demo player use."""

import yaml
from geometry_msgs.msg import TransformStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from scipy.spatial.transform import Rotation
from tf2_msgs.msg import TFMessage

from geoze_ros.bag.transforms import TransformTree
from geoze_ros.errors import FrameError
from geoze_ros.sensors.poses import stamp_ns

LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class TransformException(Exception):
    pass


class Buffer:
    def __init__(self):
        self._statics = []
        self.clear()

    def clear(self):
        self._tree, self._newest = TransformTree(), {}
        for transform in self._statics:
            self._tree.add(transform, static=True)

    def receive(self, message, static):
        for transform in message.transforms:
            self._tree.add(transform, static)
            if static:
                self._statics.append(transform)
            else:
                self._newest[transform.child_frame_id] = stamp_ns(transform)

    def set_transform(self, transform, authority):
        self.receive(TFMessage(transforms=[transform]), static=False)

    def set_transform_static(self, transform, authority):
        self.receive(TFMessage(transforms=[transform]), static=True)

    def all_frames_as_yaml(self):
        return yaml.dump({child: {"parent": parent} for child, parent in self._tree.parents.items()})

    def lookup_transform(self, target, source, time):
        stamp = time.nanoseconds or min(self._newest.values(), default=0)
        try:
            pose = self._tree.pose(target, source, stamp)
        except FrameError:
            raise TransformException("not in the buffer") from None
        result = TransformStamped()
        result.header.stamp.sec, result.header.stamp.nanosec = divmod(stamp, 10**9)
        t, q = result.transform.translation, result.transform.rotation
        t.x, t.y, t.z, q.x, q.y, q.z, q.w = (
            *pose[:3, 3].tolist(),
            *Rotation.from_matrix(pose[:3, :3]).as_quat().tolist(),
        )
        return result


class TransformListener:
    def __init__(self, buffer, node):
        node.create_subscription(TFMessage, "/tf", lambda message: buffer.receive(message, False), 100)
        node.create_subscription(TFMessage, "/tf_static", lambda message: buffer.receive(message, True), LATCHED)


class StaticTransformBroadcaster:
    def __init__(self, node):
        self._publisher = node.create_publisher(TFMessage, "/tf_static", LATCHED)

    def sendTransform(self, transform):
        self._publisher.publish(TFMessage(transforms=[transform]))
