"""Answers queries. It holds the map's lock only to score and to copy, so that mapping goes on."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from geoze_ros.cloud import Answer, Match, Pose
from geoze_ros.config import Config
from geoze_ros.encoders import Encoder
from geoze_ros.mapping.store import Store
from geoze_ros.navigation.goals import Surroundings, goal_for
from geoze_ros.query.background import Background, Probe
from geoze_ros.query.boxes import upright_box
from geoze_ros.query.objects import LEAST_ODDS, Candidates, Thing, find_things
from geoze_ros.query.request import Request
from geoze_ros.sensors.poses import in_frame

_BATCHES_AT_ONCE = 8


class Finder:
    def __init__(self, encoder: Encoder, config: Config, lock: threading.Lock) -> None:
        self.background, self._config, self._lock = Background(encoder, config), config, lock

    def answer(self, store: Store, request: Request, frame: np.ndarray) -> Answer:
        found, things = self.things(store, request)
        return Answer(
            [self._match(store, thing, frame) for thing in things], found.positions, found.scores[found.owners]
        )

    def things(self, store: Store, request: Request, limit: int | None = None) -> tuple[Candidates, list[Thing]]:
        wanted, *unwanted = (self.background.probe(thing) for thing in (request.thing, *request.without))
        self.catch_up(store)
        with self._lock:
            self.background.update(store)
            found = Candidates.of(store, *self._fitting(store, wanted, unwanted))
        if request.region is not None:
            found = found.only(np.flatnonzero(request.contains(found.positions)))
        if len(found.owners) == 0:
            return found, []
        return found, find_things(found, store.voxel_size, self._config.query_threshold, limit or request.limit)

    def catch_up(self, store: Store) -> None:
        """A map from a file has all its cells to score, which takes too long for one hold of the lock."""
        step = _BATCHES_AT_ONCE * store.batch
        for _ in range(len(store.cells) // step):
            with self._lock:
                if not self.background.update(store, step):
                    return

    def _fitting(self, store: Store, wanted: Probe, unwanted: Sequence[Probe]) -> tuple[Tensor, Tensor]:
        odds = self.background.log_odds(store, wanted)
        rows = (store.cells["has_feature"] & (odds > LEAST_ODDS)).nonzero()[:, 0]
        for probe in unwanted:
            rows = rows[torch.lt(self.background.log_odds(store, probe, rows), odds[rows] - 1e-3)]
        return rows, odds[rows]

    def _match(self, store: Store, thing: Thing, frame: np.ndarray) -> Match:
        with self._lock:
            around = Surroundings.of(store, thing, self._config)
        goal, to_frame = goal_for(thing, around, self._config), np.linalg.inv(frame)
        return Match(
            thing.score,
            tuple(in_frame(thing.centre, frame).tolist()),
            tuple((np.ptp(in_frame(thing.positions, frame), axis=0) + store.voxel_size).tolist()),
            len(thing.positions),
            upright_box(thing.positions, store.voxel_size, to_frame),
            None if goal is None else Pose.of(to_frame @ goal),
        )
