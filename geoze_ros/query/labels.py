"""Keeps the map's label and confidence columns up to date."""

from __future__ import annotations

from collections.abc import Sequence

from geoze_ros.config import Config
from geoze_ros.encoders import Encoder
from geoze_ros.mapping.store import UNLABELLED, VoxelStore
from geoze_ros.query.prototypes import Prototypes
from geoze_ros.query.scores import LOGIT_SCALE, ROWS, Scorer
from geoze_ros.query.vocabulary import Label

# New prototypes mean labelling the whole map again, so they wait until this share of it has changed.
_REFIT_SHARE = 0.25


class Labeller:
    def __init__(self, labels: Sequence[Label], encoder: Encoder, config: Config) -> None:
        self._scorer = Scorer(labels, encoder, config)
        self._prototype_weight = config.prototype_weight
        self._prototypes: Prototypes | None = None
        self._changed = float("inf")

    def update(self, store: VoxelStore) -> None:
        self._changed += int((store["label"] == UNLABELLED).sum())
        if self._changed > _REFIT_SHARE * len(store):
            fit = self._prototype_weight and store["is_refined"].any()
            self._prototypes, self._changed = Prototypes(store, self._scorer) if fit else None, 0
            store["label"].fill_(UNLABELLED)
        for rows in (store["label"] == UNLABELLED).nonzero()[:, 0].split(ROWS):
            features = store.features(rows)
            scores = self._scorer(store, rows, features)
            if self._prototypes:
                scores += self._prototype_weight * self._prototypes.likeness(features)
            confidence, label = (LOGIT_SCALE * scores).softmax(dim=1).max(dim=1)
            store["label"][rows], store["confidence"][rows] = label.short(), confidence.half()
