"""Stand-in for the parts of sensor_msgs_py that the node uses."""

import array

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField


def dtype_from_fields(fields):
    return np.dtype(
        [(field.name, {PointField.UINT32: "<u4", PointField.FLOAT32: "<f4"}[field.datatype]) for field in fields]
    )


def create_cloud(header, fields, points):
    cloud = PointCloud2(header=header, fields=fields, height=1, width=len(points))
    cloud.point_step, cloud.row_step, cloud.data = points.itemsize, points.nbytes, array.array("B", points.tobytes())
    return cloud
