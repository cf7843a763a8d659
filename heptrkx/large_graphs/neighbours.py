"""All the neighbours of many nodes, in pieces of bounded size, from a store of any size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heptrkx.data.store import paths
from heptrkx.data.store.reader import Store
from heptrkx.errors import InputError

PIECE = 1 << 18  # most neighbours at a time


class Neighbours(NamedTuple):
    store: Store
    graph_id: int

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        return self._gather(paths.INCOMING, nodes)[:, 1] + self._gather(paths.OUTGOING, nodes)[:, 1]

    def of(self, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Places in `nodes`, and a neighbour of each. A hub's come in several pieces."""
        for way in (paths.INCOMING, paths.OUTGOING):
            for start in range(0, len(nodes), PIECE):
                firsts, counts = self._gather(way, nodes[start : start + PIECE]).T
                ends = np.cumsum(counts, dtype=np.int64)
                for low in range(0, int(ends[-1]), PIECE):
                    high = min(low + PIECE, int(ends[-1]))
                    first, last = np.searchsorted(ends, [low, high - 1], side="right")
                    shares = np.diff(np.minimum(ends[first : last + 1], high), prepend=low)
                    places = np.repeat(np.arange(first, last + 1), shares)
                    rows = np.arange(low, high) - ends[places] + counts[places] + firsts[places]
                    yield places + start, self._other_ends(way, rows)

    def around(self, nodes: np.ndarray) -> np.ndarray:
        """These distinct nodes and all their neighbours: int32, sorted."""
        if len(nodes) == (count := self.store.count("nodes", self.graph_id)):
            return nodes
        marks = np.zeros(count, bool)
        marks[nodes] = True
        for _, others in self.of(nodes):
            marks[others] = True
        found, filled = np.empty(np.count_nonzero(marks), np.int32), 0
        for start in range(0, count, PIECE):
            rows = np.flatnonzero(marks[start : start + PIECE]) + start
            found[filled : (filled := filled + len(rows))] = rows
        return found

    def _other_ends(self, way: str, rows: np.ndarray) -> np.ndarray:
        if way == paths.INCOMING:
            others = self._gather(paths.SENDERS, rows)
        elif paths.RECEIVERS_BY_SENDER in self.store.tables:
            others = self._gather(paths.RECEIVERS_BY_SENDER, rows)
        else:
            others = self._gather(paths.RECEIVERS, self._gather(paths.BY_SENDER, rows))
        if not 0 <= others.min() <= others.max() < self.store.count("nodes", self.graph_id):
            where = self.store.describe(self.graph_id)
            raise InputError(f"{where}: is damaged: an edge ends at a node that it lacks")
        return others

    def _gather(self, path: str, rows: np.ndarray) -> np.ndarray:
        return self.store.gather(path, self.graph_id, rows)
