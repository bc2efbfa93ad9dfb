"""Where a thing is: connected sets of voxels that match some text better than they match the background."""

from __future__ import annotations

import numpy as np
import scipy.sparse.csgraph
import torch
from torch import Tensor

from geoze_ros.cloud import Match
from geoze_ros.config import Config
from geoze_ros.encoders import Encoder
from geoze_ros.mapping.keys import pack, unpack
from geoze_ros.mapping.store import VoxelStore
from geoze_ros.query.lexicon import BACKGROUND, synonyms_of
from geoze_ros.query.scores import LOGIT_SCALE, ROWS, Scorer
from geoze_ros.query.vocabulary import Label
from geoze_ros.refine.graph import Graph

# Background words whose text is this like the query's mean the same, and do not compete with it.
_SAME_MEANING = 0.93
_MIN_VOXELS = 8
_MAX_MATCHES = 100


class Search:
    def __init__(self, text: str, encoder: Encoder, config: Config) -> None:
        wanted = Label(text, tuple(synonyms_of(text)))
        self._wanted = Scorer([wanted], encoder, config, remember=False)
        likeness = (encoder.encode_text(BACKGROUND, remember=True) @ self._wanted.texts.T).amax(dim=1).tolist()
        rivals = [word for word, like in zip(BACKGROUND, likeness, strict=True) if like < _SAME_MEANING]
        # Giving each its own name as a synonym keeps the built-in ones, which may be the query, out.
        self._rivals = Scorer([Label(word, (word,) if synonyms_of(word) else ()) for word in rivals], encoder, config)
        self._threshold = config.query_threshold

    def matches(self, store: VoxelStore) -> list[Match]:
        """Best first."""
        relevance = self.relevance(store)
        rows = (relevance > 0.5).nonzero()[:, 0]
        if len(rows) == 0:
            return []
        groups = _connected_groups(store["key"][rows])
        order = np.argsort(groups, kind="stable")
        sizes = np.bincount(groups)
        starts = sizes.cumsum() - sizes
        positions = store["position"][rows].cpu().numpy()[order] + store.origin
        low, high = np.minimum.reduceat(positions, starts), np.maximum.reduceat(positions, starts)
        centres = np.add.reduceat(positions, starts) / sizes[:, None]
        scores = np.bincount(groups, relevance[rows].cpu().numpy()) / (sizes + _MIN_VOXELS)
        best = [
            index for index in np.argsort(-scores, kind="stable")[:_MAX_MATCHES] if scores[index] >= self._threshold
        ]
        extents = high - low + store.voxel_size
        return [
            Match(float(scores[i]), tuple(centres[i].tolist()), tuple(extents[i].tolist()), int(sizes[i])) for i in best
        ]

    def relevance(self, store: VoxelStore) -> Tensor:
        """For each voxel, from 0 to 1; a half where the query ties with its best rival."""
        margins = []
        for rows in torch.arange(len(store), device=store.device).split(ROWS):
            features = store.features(rows)
            margins.append(self._wanted(store, rows, features)[:, 0] - self._rivals(store, rows, features).amax(dim=1))
        return torch.sigmoid(LOGIT_SCALE * torch.cat(margins))


def _connected_groups(keys: Tensor) -> np.ndarray:
    """A group number for each voxel. Cells of two voxels bridge the gaps between a LiDAR's rings."""
    cells, cell_of_voxel = pack(unpack(keys) >> 1).unique(return_inverse=True)
    graph = Graph.of_cells(cells)
    edges = scipy.sparse.coo_matrix((np.ones(len(graph.rows)), (graph.rows.cpu(), graph.columns.cpu())), graph.shape)
    return scipy.sparse.csgraph.connected_components(edges, directed=False)[1][cell_of_voxel.cpu().numpy()]
