"""Answers queries. It holds the map's lock only to score and to copy, so that mapping goes on."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from geoze_ros.cloud import Answer, Match, Pose
from geoze_ros.config import Config
from geoze_ros.encoders import Encoder
from geoze_ros.mapping.store import Store
from geoze_ros.navigation.goals import goal_for
from geoze_ros.navigation.ground import Surroundings
from geoze_ros.query.background import Background, Probe
from geoze_ros.query.boxes import upright_box
from geoze_ros.query.catching_up import caught_up
from geoze_ros.query.objects import LEAST_ODDS, Candidates, Thing, find_things
from geoze_ros.query.request import Request
from geoze_ros.sensors.poses import in_frame


class Finder:
    def __init__(self, encoder: Encoder, config: Config, lock: threading.Lock) -> None:
        self.background, self._config, self._lock = Background(encoder, config), config, lock

    def answer(self, store: Store, request: Request, frame: np.ndarray, keepout: Sequence[str]) -> Answer:
        """Goals stay off what the `keepout` words name."""
        found, things = self.things(store, request)
        look = functools.partial(self._surroundings, store, [self.background.probe(word) for word in keepout])
        with self._lock:
            trail = store.trail.positions
        goals = [goal_for(thing, look, trail, self._config) for thing in things]
        matches = [_match(thing, goal, frame, store.voxel_size) for thing, goal in zip(things, goals, strict=True)]
        return Answer(matches, found.positions, found.scores[found.owners])

    def things(self, store: Store, request: Request, limit: int | None = None) -> tuple[Candidates, list[Thing]]:
        wanted, *unwanted = (self.background.probe(thing) for thing in (request.thing, *request.without))
        with caught_up(store, self._lock, self.background.update):
            found = Candidates.of(store, *self._fitting(store, wanted, unwanted))
        if request.region is not None:
            found = found.only(np.flatnonzero(request.contains(found.positions)))
        if len(found.owners) == 0:
            return found, []
        return found, find_things(found, store.voxel_size, self._config.query_threshold, limit or request.limit)

    def ground(self, store: Store) -> tuple[np.ndarray, np.ndarray]:
        """Every voxel's position, and whether it is ground."""
        with caught_up(store, self._lock, self.background.update):
            return store.positions(slice(None)), _is_ground(store, store.voxels["superpoint"]).cpu().numpy()

    def _fitting(self, store: Store, wanted: Probe, unwanted: Sequence[Probe]) -> tuple[Tensor, Tensor]:
        odds = self.background.log_odds(store, wanted)
        rows = (store.cells["has_feature"] & (odds > LEAST_ODDS)).nonzero()[:, 0]
        for probe in unwanted:
            rows = rows[torch.lt(self.background.log_odds(store, probe, rows), odds[rows] - 1e-3)]
        return rows, odds[rows]

    def _surroundings(self, store: Store, keepout: Sequence[Probe], low: np.ndarray, high: np.ndarray) -> Surroundings:
        with self._lock:
            voxels = store.members(store.cells_in_box(low, high))
            owners = store.voxels.take("superpoint", voxels)
            is_ground, from_above = _is_ground(store, owners), store.voxels.take("to_sensor", voxels)[:, 2] > 0
            for probe in keepout:
                rows, index = owners.long().unique(return_inverse=True)
                is_ground &= (self.background.log_odds(store, probe, rows) < LEAST_ODDS)[index]
            return Surroundings(
                store.positions(voxels), is_ground.cpu().numpy(), from_above.cpu().numpy(), store.voxel_size
            )


def _is_ground(store: Store, cells: Tensor) -> Tensor:
    return store.cells.take("is_ground", cells) & store.cells.take("has_feature", cells)


def _match(thing: Thing, goal: np.ndarray | None, frame: np.ndarray, voxel_size: float) -> Match:
    to_frame = np.linalg.inv(frame)
    return Match(
        thing.score,
        tuple(in_frame(thing.centre, frame).tolist()),
        tuple((np.ptp(in_frame(thing.positions, frame), axis=0) + voxel_size).tolist()),
        len(thing.positions),
        upright_box(thing.positions, voxel_size, to_frame),
        None if goal is None else Pose.of(to_frame @ goal),
    )
