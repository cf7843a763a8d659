"""Whether an event's cells agree with its tracks, which is told without truth."""

import numpy as np

from heptrkx.construction.search import Layers, outputs_of
from heptrkx.construction.triplets.hits import SortedHits
from heptrkx.construction.triplets.kernel import Search
from heptrkx.construction.triplets.windows import Windows

_HITS_TRIED = 2500  # those nearest to phi = 0
_SURE, _REJECTED = 2.0, -2.0  # logits of the first filter
_FEWEST_REJECTED, _MOST_REJECTED = 3, 0.1  # of the sure triplets: a number, and a share


def cells_disagree(hits: SortedHits, windows: Windows, layers: Layers, threads: int) -> bool:
    """Find triplets that are sure by their geometry alone, and see if their cells reject them."""
    if not hits.table[:, 4].any():
        return False
    distance = np.abs(hits.table[:, 1])
    tried = min(_HITS_TRIED, len(distance)) - 1
    rows = np.flatnonzero(distance <= np.partition(distance, tried)[tried])
    rows = rows[hits.usable[rows]]
    some = SortedHits(rows, hits.table[rows], hits.layer[rows], np.arange(len(rows)), hits.rarity)
    bare = some._replace(table=some.table.copy())
    bare.table[:, 4:] = 0  # as for hits without cells
    search = Search(bare, windows, some.usable, threads, may_skip=len(rows))
    sure = search.filtered(layers, _SURE)["hits"]
    logits = outputs_of(layers, Search(some, windows, some.usable, threads).features_of(sure))
    return (logits < _REJECTED).sum() > max(_FEWEST_REJECTED, _MOST_REJECTED * len(sure))
