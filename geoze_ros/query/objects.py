"""Where a thing is: connected superpoints that match some text better than they match common words."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse.csgraph
import torch
from torch import Tensor

from geoze_ros.cloud import Match
from geoze_ros.config import Config
from geoze_ros.encoders import Encoder
from geoze_ros.mapping.keys import cube_steps, find
from geoze_ros.mapping.store import UNKNOWN, Store
from geoze_ros.query.lexicon import BACKGROUND, COMMON, synonyms_of
from geoze_ros.query.scores import LOGIT_SCALE, Scorer
from geoze_ros.query.vocabulary import Label
from geoze_ros.refine.graph import Graph

# Background words whose text is this like the query's mean the same, and do not compete with it.
_SAME_MEANING = 0.93
# An answer of this many voxels keeps half its score.
_HALF_SCORE_VOXELS = 10
# Parts with a gap of up to this many voxels are one thing: a LiDAR's rings leave such gaps.
_GAP = 3
_MAX_MATCHES = 100


class Finder:
    def __init__(self, encoder: Encoder, config: Config) -> None:
        self._encoder, self._config = encoder, config
        # A rival's built-in synonyms may be the query itself, so it gets its own name instead.
        self._rivals = Scorer(
            [Label(word, (word,) if synonyms_of(word) else ()) for word in BACKGROUND], encoder, config
        )

    def wanted(self, text: str) -> Scorer:
        return Scorer([Label(text, tuple(synonyms_of(text)))], self._encoder, self._config, remember=False)

    def matches(self, store: Store, wanted: Scorer) -> list[Match]:
        """Best first."""
        rows, chances = self._candidates(store, wanted)
        if len(rows) == 0:
            return []
        keys, order = store.cells["key"][rows].sort()
        counts, sums, low, high = _extents(store, rows[order])
        groups = _connected_groups(keys, low, high, _GAP * store.voxel_size)

        sizes = np.bincount(groups, counts)
        scores = np.bincount(groups, counts * chances[order].cpu().numpy()) / (sizes + _HALF_SCORE_VOXELS)
        ranked = []
        for group in np.argsort(-scores, kind="stable")[:_MAX_MATCHES]:
            if scores[group] >= self._config.query_threshold and sizes[group]:
                parts = np.flatnonzero(groups == group)
                centre = sums[parts].sum(axis=0) / sizes[group] + store.origin
                extent = high[parts].max(axis=0) - low[parts].min(axis=0) + store.voxel_size
                ranked.append(
                    Match(float(scores[group]), tuple(centre.tolist()), tuple(extent.tolist()), int(sizes[group]))
                )
        return [match for match in ranked if not any(_is_spill(match, other) for other in ranked)]

    def _candidates(self, store: Store, wanted: Scorer) -> tuple[Tensor, Tensor]:
        """The superpoints where the query beats every common word, and its chance there against all the rivals."""
        cells = store.cells
        # Each superpoint remembers its best common word, which rules out most of the map at one product each.
        for rows in store.batches(cells["has_feature"] & (cells["rival"] == UNKNOWN)):
            score, word = self._rivals(store, rows)[:, : len(COMMON)].max(dim=1)
            cells["rival"][rows], cells["rival_score"][rows] = word.short(), score
        own = wanted(store, slice(None))
        same = (self._rivals.texts[: len(BACKGROUND)] @ wanted.texts.T).amax(dim=1) >= _SAME_MEANING
        possible = cells["has_feature"] & ((own[:, 0] > cells["rival_score"]) | same[cells["rival"].long()])

        found, chances = [], []
        for rows in store.batches(possible):
            margins = (self._rivals(store, rows) - own[rows]).masked_fill_(same, -1)
            wins = margins[:, : len(COMMON)].amax(dim=1) < 0
            found.append(rows[wins])
            chances.append(1 / (1 + (LOGIT_SCALE * margins[wins]).clamp_(min=-30).exp_().sum(dim=1)))
        return torch.cat(found), torch.cat(chances)


def _extents(store: Store, rows: Tensor) -> tuple[np.ndarray, ...]:
    """For each of some superpoints: how many voxels it has, their positions' sum, least and greatest."""
    places = torch.full((len(store.cells),), -1, dtype=torch.int32, device=store.device)
    places[rows] = torch.arange(len(rows), dtype=torch.int32, device=store.device)
    places = places.index_select(0, store.voxels["superpoint"])
    voxels = (places >= 0).nonzero()[:, 0]
    owners, order = places.index_select(0, voxels).sort()
    counts, positions = torch.bincount(owners, minlength=len(rows)), store.voxels.read("position", voxels[order])
    reduced = (torch.segment_reduce(positions, kind, lengths=counts, unsafe=True) for kind in ("sum", "min", "max"))
    return counts.cpu().numpy(), *(part.double().cpu().numpy() for part in reduced)


def _is_spill(match: Match, source: Match) -> bool:
    """A patch is coarser than a thing's outline, so scraps of what lies behind the thing take its features."""
    times = 4 if match.score < 0.7 * source.score else 10
    smaller = match.score < source.score and times * match.voxels < source.voxels
    return smaller and math.dist(match.center, source.center) < 1.2 * math.hypot(*source.size)


def _connected_groups(keys: Tensor, low: np.ndarray, high: np.ndarray, gap: float) -> np.ndarray:
    """A group number for each superpoint. Those of neighbouring cells are joined if their boxes nearly touch."""
    graph = Graph.from_table(find(keys, cube_steps(1, keys.device)[:13, None] + keys).T, len(keys))
    a, b = graph.rows.cpu().numpy(), graph.columns.cpu().numpy()
    touch = np.ones(len(a), bool)
    for lows, highs in zip(low.T, high.T, strict=True):
        touch &= (lows[a] - highs[b] < gap) & (lows[b] - highs[a] < gap)
    edges = scipy.sparse.coo_matrix((touch[touch], (a[touch], b[touch])), graph.shape)
    return scipy.sparse.csgraph.connected_components(edges, directed=False)[1]
