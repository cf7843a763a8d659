"""Whether an event's cells agree with its tracks, which is told without truth."""

import numpy as np

from heptrkx.construction.search import Layers
from heptrkx.construction.triplets.hits import SortedHits
from heptrkx.construction.triplets.kernel import Search
from heptrkx.construction.triplets.windows import Windows

_HITS_TRIED = 2500  # those nearest to phi = 0
_SURE = 2.0  # a logit of the first filter
# Right cells add sure triplets, and swapped or rescaled ones take away over half in the barrel.
_LEAST_LEFT, _FEWEST_LOST = 0.75, 8


def cells_disagree(hits: SortedHits, windows: Windows, layers: Layers, threads: int) -> bool:
    """Count a slice's sure triplets with the cells and without, in the barrel and on the disks."""
    if not hits.table[:, 4].any():
        return False
    distance = np.abs(hits.table[:, 1])
    tried = min(_HITS_TRIED, len(distance)) - 1
    rows = np.flatnonzero(distance <= np.partition(distance, tried)[tried])
    rows = rows[hits.usable[rows]]
    some = SortedHits(rows, hits.table[rows], hits.layer[rows], np.arange(len(rows)), hits.rarity)
    bare = some._replace(table=some.table.copy())
    bare.table[:, 4:] = 0  # as for hits without cells

    def sure(each: SortedHits) -> np.ndarray:
        search = Search(each, windows, each.usable, threads, may_skip=len(rows))
        middle = search.filtered(layers, _SURE)["hits"][:, 1]
        return np.bincount(each.table[middle, 3].astype(int), minlength=2)

    left, without = sure(some), sure(bare)
    return bool(((left < _LEAST_LEFT * without) & (without - left > _FEWEST_LOST)).any())
