"""An event's hits as the search takes them. Neither their ids nor their order plays any part."""

from typing import NamedTuple

import numpy as np

from heptrkx.construction.triplets.layers import ON_THE_BEAM, Layers
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.indexing import order_by


class SortedHits(NamedTuple):
    """Those on the known layers, by layer and then phi."""

    rows: np.ndarray  # [N] in the event
    table: np.ndarray  # float32 [N, 8], with the columns of `Hit` in src/hits.h
    layer: np.ndarray  # int32 [N] places in Layers.each
    original: np.ndarray  # [N] the first hit that has this one's layer and position
    rarity: np.ndarray  # as in Layers

    @property
    def usable(self) -> np.ndarray:
        return self.original == np.arange(len(self.rows))

    @property
    def position(self) -> np.ndarray:
        """[3, N] r, phi and z."""
        return self.table[:, :3].T.astype(np.float64)


def sort_hits(event: RawEvent, layers: Layers) -> SortedHits:
    places = layers.places(event)
    rows = np.flatnonzero((places >= 0) & (event.hits.r > ON_THE_BEAM))
    layer = places[rows].astype(np.int32)
    table = np.zeros((len(rows), 8), np.float32)
    for at, values in enumerate(event.hits[:3]):
        table[:, at] = values[rows]
    table[:, 3] = layers.column("is_barrel")[layer]
    if event.clusters is not None and layers.suits_cells_of(event):
        usual, clusters = layers.column("charge")[layer], event.clusters[rows]
        known = (usual > 0) & (clusters[:, 2] > 0)
        table[:, 4:6] = clusters[:, :2] * known[:, None]
        table[:, 6] = np.log(np.divide(clusters[:, 2], usual, np.ones(len(rows)), where=known))
        table[:, 7] = layers.column("cells_per_slope")[layer]
    module = np.zeros(len(rows)) if event.module_id is None else event.module_id[rows]
    r, phi, z, _, *cluster, _ = table.T
    order = order_by(layer * 8.0 + phi.astype(np.float64), phi, r, z, *cluster, module)
    table, layer = table[order], layer[order]
    fresh = np.ones(len(rows), bool)
    fresh[1:] = (layer[1:] != layer[:-1]) | (table[1:, :3] != table[:-1, :3]).any(axis=1)
    original = np.flatnonzero(fresh)[np.cumsum(fresh) - 1]
    return SortedHits(rows[order], table, layer, original, layers.rarity())
