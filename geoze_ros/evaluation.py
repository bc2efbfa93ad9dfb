"""Scores of a labelled cloud against labelled points."""

from __future__ import annotations

import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyParseError
from scipy.spatial import KDTree

from geoze_ros.errors import GeozeError, one_line


@dataclass
class LabelledPoints:
    xyz: np.ndarray
    labels: np.ndarray
    names: dict[int, str] = field(default_factory=dict)


@dataclass
class Evaluation:
    """In percent."""

    ious: dict[int, float]
    miou: float
    accuracy: float


def read_labelled_points(path: Path) -> LabelledPoints:
    """From a PLY file with x, y, z and label, or an .npz file with `xyz` and `label`."""
    if not path.is_file():
        raise GeozeError(f"{path} does not exist: give a PLY or .npz file of labelled points")
    names = {}
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as arrays:
                xyz, labels = arrays["xyz"], arrays["label"]
        else:
            ply = PlyData.read(path)
            xyz, labels = np.stack([ply["vertex"][axis] for axis in "xyz"], axis=1), ply["vertex"]["label"]
            names = {
                int(found[1]): found[2] for line in ply.comments if (found := re.fullmatch(r"label (\d+) (.+)", line))
            }
        if xyz.shape != (labels.size, 3) or not np.isfinite(xyz).all() or (labels % 1 != 0).any():
            raise ValueError("each point needs three finite coordinates and a whole-numbered label")
    except (PlyParseError, zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise GeozeError(
            f"cannot read {path} ({one_line(error)}): give a PLY with x, y, z and label, or an .npz with xyz and label"
        ) from None
    return LabelledPoints(xyz, labels.astype(np.int64).ravel(), names)


def predicted_labels(cloud: LabelledPoints, xyz: np.ndarray, reach: float) -> np.ndarray:
    """The label of the nearest cloud point within `reach` of each place, or -1."""
    return np.append(cloud.labels, -1)[KDTree(cloud.xyz).query(xyz, distance_upper_bound=reach)[1]]


def evaluate(cloud: LabelledPoints, truth: LabelledPoints, reach: float = 0.25, min_points: int = 100) -> Evaluation:
    """Truth points with a negative label are skipped, and so are classes with fewer than `min_points`."""
    if not reach > 0:
        raise GeozeError(f"the reach is {reach:g}: give a positive distance in metres")
    known = truth.labels >= 0
    actual, predicted = truth.labels[known], predicted_labels(cloud, truth.xyz[known], reach)
    ious = {}
    for label, count in zip(*np.unique(actual, return_counts=True), strict=True):
        if count >= min_points:
            claimed = actual[predicted == label]
            ious[int(label)] = float(100 * (claimed == label).sum() / (count + (claimed != label).sum()))
    if not ious:
        raise GeozeError(f"no class has {min_points} truth points: lower --min-points")
    return Evaluation(ious, float(np.mean(list(ious.values()))), float(100 * (predicted == actual).mean()))
