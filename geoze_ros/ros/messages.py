"""The map's results as messages."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from geometry_msgs.msg import Point, TransformStamped, Vector3
from sensor_msgs.msg import PointCloud2, PointField
from sensor_msgs_py import point_cloud2
from std_msgs.msg import ColorRGBA, Header

from geoze_ros import cloud, msg
from geoze_ros.query.colours import label_colours
from geoze_ros.query.vocabulary import Label

# PCL and RViz expect `rgb` to be a float that holds three bytes, and `label` to be uint32.
_FIELDS = [
    PointField(
        name=name, offset=4 * index, datatype=PointField.UINT32 if name == "label" else PointField.FLOAT32, count=1
    )
    for index, name in enumerate(("x", "y", "z", "rgb", "label", "confidence"))
]


def cloud_message(labelled: cloud.LabelledCloud, header: Header) -> PointCloud2:
    if len(labelled) == 0:  # create_cloud cannot take an empty array
        return PointCloud2(header=header, height=1, fields=_FIELDS, point_step=4 * len(_FIELDS))
    points = np.empty(len(labelled), point_cloud2.dtype_from_fields(_FIELDS))
    points["x"], points["y"], points["z"] = labelled.positions.T
    points["rgb"] = (labelled.palette @ np.array([1 << 16, 1 << 8, 1], np.uint32)).view(np.float32)[labelled.labels]
    points["label"], points["confidence"] = labelled.labels, labelled.confidences
    message = point_cloud2.create_cloud(header, _FIELDS, points)
    message.is_dense = True
    return message


def transform_message(header: Header, child: str, values: Sequence[float]) -> TransformStamped:
    """`values` are x, y, z and a quaternion (x, y, z, w)."""
    message = TransformStamped(header=header, child_frame_id=child)
    t, q = message.transform.translation, message.transform.rotation
    t.x, t.y, t.z, q.x, q.y, q.z, q.w = values
    return message


def labels_message(vocabulary: Sequence[Label]) -> msg.LabelSet:
    names = [label.name for label in vocabulary]
    colours = [ColorRGBA(r=r, g=g, b=b, a=1.0) for r, g, b in (label_colours(names) / 255).tolist()]
    return msg.LabelSet(names=names, colors=colours)


def match_message(match: cloud.Match) -> msg.Match:
    center, size = (dict(zip("xyz", values, strict=True)) for values in (match.center, match.size))
    return msg.Match(score=match.score, center=Point(**center), size=Vector3(**size), voxels=match.voxels)
