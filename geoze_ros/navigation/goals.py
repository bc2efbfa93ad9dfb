"""Where a robot can stand to face a thing: on ground that it has seen to be clear, or else where it has been."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
import scipy.ndimage

from geoze_ros.config import Config
from geoze_ros.mapping.store import Store
from geoze_ros.navigation.ground import step_height
from geoze_ros.query.objects import Thing
from geoze_ros.sensors.poses import upright_pose

# Metres: the finest raster, how far past `goal_distance` to look, and how much of a large thing to look around.
_RESOLUTION, _SLACK, _REACH = 0.1, 1.0, 6.0
# The floor lies at most this far below a thing, as it does below a lamp on the ceiling.
_STOREY = 2.6
# Standing opposite to where the thing was seen from costs as much as being twice this many metres off.
_SIDE_COST = 0.75


@dataclass
class Surroundings:
    """A copy of the voxels around a thing."""

    positions: np.ndarray
    is_ground: np.ndarray
    trail: np.ndarray
    voxel_size: float

    @classmethod
    def of(cls, store: Store, thing: Thing, config: Config) -> Surroundings:
        margin = config.goal_distance + config.robot_radius + _SLACK
        low = np.maximum(thing.positions.min(axis=0), thing.centre - _REACH) - [margin, margin, _STOREY]
        high = np.minimum(thing.positions.max(axis=0), thing.centre + _REACH) + np.array([margin, margin, 0])
        high[2] = max(high[2], low[2] + _STOREY + config.robot_height)
        voxels = store.members(store.cells_in_box(low, high))
        is_ground = store.cells["is_ground"].index_select(0, store.voxels.take("superpoint", voxels))
        return cls(store.positions(voxels), is_ground.cpu().numpy(), store.trail.positions, store.voxel_size)


def goal_for(thing: Thing, around: Surroundings, config: Config) -> np.ndarray | None:
    """A 4x4 pose in the map frame."""
    place = _on_clear_ground(thing, around, config) if around.is_ground.any() else None
    if place is None:
        place = _on_trail(thing, around.trail, config)
    if place is None:
        return None
    x, y, _ = thing.centre - place
    return upright_pose(place, np.arctan2(y, x))


def _on_clear_ground(thing: Thing, around: Surroundings, config: Config) -> np.ndarray | None:
    size, z = max(_RESOLUTION, around.voxel_size), around.positions[:, 2]
    xy = np.floor(around.positions[:, :2].T / size).astype(int, order="C")
    corner = xy.min(axis=1)
    shape = tuple(xy.max(axis=1) - corner + 1)
    columns = (xy[0] - corner[0]) * shape[1] + xy[1] - corner[1]

    def image_of(chosen: np.ndarray) -> np.ndarray:
        image = np.zeros(shape, np.uint8)
        image.flat[columns[chosen]] = 1
        return image

    floor = np.full(shape, np.inf)
    np.minimum.at(floor.ravel(), columns[around.is_ground], z[around.is_ground])
    floor = floor[tuple(scipy.ndimage.distance_transform_edt(np.isinf(floor), None, False, True))]
    height, step = z - floor.flat[columns], step_height(around.voxel_size)
    # Closing joins scan lines. Whatever is unseen, sunken or in the way is not free.
    free = cv2.morphologyEx(image_of(np.abs(height) <= step), cv2.MORPH_CLOSE, np.ones((3, 3)))
    free.flat[columns[(height > step) & (height < config.robot_height)]] = 0
    clearance = size * (_distances(np.pad(free, 1))[1:-1, 1:-1] - 0.7)

    footprint = np.zeros(shape, bool)
    footprint[
        tuple((np.floor(thing.positions[:, :2] / size).astype(int) - corner).clip(0, np.subtract(shape, 1)).T)
    ] = 1
    distance = size * _distances(~footprint)
    spots = np.argwhere((clearance >= config.robot_radius) & (distance > config.robot_radius))
    places = np.column_stack([(spots + corner + 0.5) * size, floor[tuple(spots.T)]])
    costs = np.abs(distance[tuple(spots.T)] - config.goal_distance) + _SIDE_COST * _off_side(thing, places)
    # Along a wall or a long table every spot is as near as any other: prefer the middle.
    costs += 0.1 * np.linalg.norm(places[:, :2] - thing.centre[:2], axis=1)

    in_the_way = (z > thing.centre[2]) & (np.abs(height - config.robot_height) < 0.3 + step)
    screens = cv2.dilate(image_of(in_the_way), np.ones((2, 2))) * (distance > 3 * size)
    target = (thing.centre[:2] / size - corner).clip(0, np.subtract(shape, 1))
    for tried in np.array_split(costs.argsort(), range(4, len(costs), 256)):
        lines = np.linspace(spots[tried] + 0.5, target, max(shape)).astype(int)
        if len(clear := tried[~screens[lines[..., 0], lines[..., 1]].any(axis=0)]):
            return places[clear[0]]
    return None


def _on_trail(thing: Thing, trail: np.ndarray, config: Config) -> np.ndarray | None:
    """The sensor's place from which the thing was seen, as nearly as the mean direction tells."""
    distances = np.linalg.norm(trail - thing.centre, axis=1)
    costs = distances * (0.05 + _off_side(thing, trail)) + 1e6 * (distances < config.robot_radius)
    return trail[costs.argmin()] if len(trail) else None


def _off_side(thing: Thing, places: np.ndarray) -> np.ndarray:
    """From 0 on the side that the thing was seen from to 2 opposite it; 1 all round if it was seen from all sides."""
    lines = places[:, :2] - thing.centre[:2]
    seen_from = thing.to_sensor[:2] / max(np.linalg.norm(thing.to_sensor[:2]), 0.5)
    return 1 - lines @ seen_from / np.linalg.norm(lines, axis=1).clip(min=1e-6)


def _distances(image: np.ndarray) -> np.ndarray:
    """From each pixel to the nearest that is zero."""
    return cv2.distanceTransform(image.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
