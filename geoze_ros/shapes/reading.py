"""Clouds and meshes from files, through Open3D."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from geoze_ros.errors import GeozeError, needing_extra

_MESHES, _CLOUDS = (".ply", ".obj", ".stl", ".off"), (".ply", ".pcd", ".xyz")
_MESH_POINTS = 16_384


def read_shape(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Points, and their RGB colours from 0 to 255 if there are any. A mesh is sampled evenly over its surface."""
    suffix = path.suffix.lower()
    if suffix not in (*_MESHES, *_CLOUDS):
        raise GeozeError(f"{path} names no format of shapes: give a PLY, PCD, OBJ, STL, OFF or XYZ file")
    if not path.is_file():
        raise GeozeError(f"{path} does not exist: give a file of points or a mesh")
    with needing_extra("shapes", "reading a shape"):
        import open3d

    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        mesh = open3d.io.read_triangle_mesh(path) if suffix in _MESHES else open3d.geometry.TriangleMesh()
        if mesh.has_triangles():
            if np.asarray(mesh.triangles).max() >= len(mesh.vertices) or np.asarray(mesh.triangles).min() < 0:
                raise GeozeError(f"{path} has a face without its vertices: export it again")
            if not 0 < mesh.get_surface_area() < np.inf:
                raise GeozeError(f"{path} has no finite surface: export it again")
            open3d.utility.random.seed(0)
            cloud = mesh.sample_points_uniformly(_MESH_POINTS)
        elif suffix in _CLOUDS:
            cloud = open3d.io.read_point_cloud(path)
        else:
            cloud = open3d.geometry.PointCloud(mesh.vertices)
    if not cloud.has_points():
        hint = "write x y z on each line, separated by spaces" if suffix == ".xyz" else "export it again"
        raise GeozeError(f"{path} is empty or damaged: {hint}")
    return np.array(cloud.points), np.round(255 * np.asarray(cloud.colors)) if cloud.has_colors() else None
