"""Which views are worth the encoder's time."""

from __future__ import annotations

import math

from geoze_ros.config import Config
from geoze_ros.mapping.sighting import Sighting
from geoze_ros.mapping.store import Store

# A view is news to a cell when it outweighs all the earlier ones this many times: it is the first, or far closer.
_BETTER = 10.0


class Keyframes:
    """The longer a camera has gone without a keyframe, the less news it takes to make one."""

    def __init__(self, config: Config) -> None:
        self._novelty, self._interval = config.keyframe_novelty, config.keyframe_interval
        self._last_stamps: dict[str, float] = {}

    def is_due(self, store: Store, sighting: Sighting, demand: float = 1.0) -> bool:
        """For a view whose geometry is in the map. `demand` scales the news that it needs."""
        if sighting.stamp is None:  # no stream: the caller has picked this frame
            return True
        waited = abs(sighting.stamp - self._last_stamps.get(sighting.view.name, -math.inf))
        if waited >= self._interval:
            return True
        present, rows = store.occupied_cells(sighting.cell_keys)
        news = int((sighting.cell_weights[present] > _BETTER * store.cells["weight"][rows]).sum())
        return news >= len(sighting.cell_keys) * demand * self._novelty * (1 - (waited / self._interval) ** 2)

    def note(self, sighting: Sighting) -> None:
        if sighting.stamp is not None:
            self._last_stamps[sighting.view.name] = sighting.stamp
