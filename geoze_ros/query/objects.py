"""Where a thing is: connected sets of voxels that match some text better than they match common words."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse.csgraph
import torch
from torch import Tensor

from geoze_ros.cloud import Match
from geoze_ros.config import Config
from geoze_ros.encoders import Encoder
from geoze_ros.mapping.keys import pack, unpack
from geoze_ros.mapping.store import VoxelStore
from geoze_ros.query.lexicon import BACKGROUND, COMMON, synonyms_of
from geoze_ros.query.scores import LOGIT_SCALE, ROWS, Scorer
from geoze_ros.query.vocabulary import Label
from geoze_ros.refine.graph import Graph

# Background words whose text is this like the query's mean the same, and do not compete with it.
_SAME_MEANING = 0.93
# An answer of this many voxels keeps half its score.
_HALF_SCORE_VOXELS = 10
_MAX_MATCHES = 100


class Search:
    def __init__(self, text: str, encoder: Encoder, config: Config) -> None:
        self._wanted = Scorer([Label(text, tuple(synonyms_of(text)))], encoder, config, remember=False)
        likeness = (encoder.encode_text(BACKGROUND, remember=True) @ self._wanted.texts.T).amax(dim=1).tolist()
        rivals = [word for word, like in zip(BACKGROUND, likeness, strict=True) if like < _SAME_MEANING]
        # A rival's built-in synonyms may be the query itself, so it gets its own name instead.
        self._rivals = Scorer([Label(word, (word,) if synonyms_of(word) else ()) for word in rivals], encoder, config)
        self._common = sum(word in COMMON for word in rivals)
        self._threshold = config.query_threshold

    def matches(self, store: VoxelStore) -> list[Match]:
        """Best first."""
        rows, chances = self._candidates(store)
        if len(rows) == 0:
            return []
        groups = _connected_groups(store["key"][rows])
        sizes = np.bincount(groups)
        starts = sizes.cumsum() - sizes
        positions = store["position"][rows].cpu().numpy()[np.argsort(groups, kind="stable")] + store.origin
        centres = np.add.reduceat(positions, starts) / sizes[:, None]
        extents = np.maximum.reduceat(positions, starts) - np.minimum.reduceat(positions, starts) + store.voxel_size
        scores = np.bincount(groups, chances.cpu().numpy()) / (sizes + _HALF_SCORE_VOXELS)
        ranked = [
            Match(float(scores[i]), tuple(centres[i].tolist()), tuple(extents[i].tolist()), int(sizes[i]))
            for i in np.argsort(-scores, kind="stable")[:_MAX_MATCHES]
            if scores[i] >= self._threshold
        ]
        return [match for match in ranked if not any(_is_spill(match, other) for other in ranked)]

    def _candidates(self, store: VoxelStore) -> tuple[Tensor, Tensor]:
        """The voxels where the query beats every common word, and its chance there against all the rivals."""
        found, chances = [], []
        for rows in torch.arange(len(store), device=store.device).split(ROWS):
            features = store.features(rows)
            margins = self._rivals(store, rows, features) - self._wanted(store, rows, features)
            wins = margins[:, : self._common].amax(dim=1) < 0
            found.append(rows[wins])
            chances.append(1 / (1 + (LOGIT_SCALE * margins[wins]).exp().sum(dim=1)))
        return torch.cat(found), torch.cat(chances)


def _is_spill(match: Match, source: Match) -> bool:
    """A patch is coarser than a thing's outline, so scraps of what lies behind the thing take its features."""
    near = math.dist(match.center, source.center) < 1.2 * math.hypot(*source.size)
    return near and match.score < source.score and 10 * match.voxels < source.voxels


def _connected_groups(keys: Tensor) -> np.ndarray:
    """A group number for each voxel. Cells of two voxels bridge the gaps between a LiDAR's rings."""
    cells, cell_of_voxel = pack(unpack(keys) >> 1).unique(return_inverse=True)
    graph = Graph.of_cells(cells)
    edges = scipy.sparse.coo_matrix((np.ones(len(graph.rows)), (graph.rows.cpu(), graph.columns.cpu())), graph.shape)
    return scipy.sparse.csgraph.connected_components(edges, directed=False)[1][cell_of_voxel.cpu().numpy()]
