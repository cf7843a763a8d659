"""One event's hits and edges: a graph, or its sectors joined again by their hit ids."""

from collections.abc import Callable, Sequence

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.store import paths
from heptrkx.graph import Signature
from heptrkx.tracking.linked_hits import LinkedHits


def hit_id_problem(dataset: Dataset, graph_ids: Sequence[int]) -> str | None:
    """Why the ids of these graphs of one event cannot each name one hit, if they cannot."""
    each = [dataset.rows(paths.HIT_ID, graph_id) for graph_id in graph_ids]
    for graph_id, own in zip(graph_ids, each, strict=True):
        distinct, counts = np.unique(own, return_counts=True)
        if len(distinct) < len(own):
            return (
                f"{dataset.names[graph_id]} has {len(distinct)} hit ids for {len(own)} hits: "
                f"{distinct[counts.argmax()]} is repeated"
            )
    if len(graph_ids) == 1:
        return None
    ids = np.concatenate(each)
    nodes = np.vstack([dataset.rows(paths.NODE_FEATURES, graph_id) for graph_id in graph_ids])
    _, first, which = np.unique(ids, return_index=True, return_inverse=True)
    # One column may differ, since sector files often centre phi on their sector.
    differing = (~np.isclose(nodes, nodes[first[which]], atol=1e-6)).any(axis=0)
    if differing.sum() > 1:
        name = dataset.names[graph_ids[0]]
        return f"the hit ids of {name} name other hits in its event's other sectors"
    return None


class Event(LinkedHits):
    def __init__(self, dataset: Dataset, graph_ids: Sequence[int], signature: Signature) -> None:
        self.dataset, self.graph_ids = dataset, graph_ids
        self.n_hits = int(dataset.n_nodes[graph_ids[0]])
        self.hits = [np.arange(self.n_hits)]  # for each graph, the hit that each node is
        if len(graph_ids) > 1:
            ids = [dataset.rows(paths.HIT_ID, graph_id) for graph_id in graph_ids]
            distinct = np.unique(np.concatenate(ids))
            self.n_hits, self.hits = len(distinct), [np.searchsorted(distinct, own) for own in ids]
        ends = [hits[dataset.ends(at)] for at, hits in zip(graph_ids, self.hits, strict=True)]
        super().__init__(self.n_hits, np.hstack(ends), signature)

    @property
    def name(self) -> str:
        return self.dataset.names[self.graph_ids[0]]

    def features(self) -> np.ndarray:
        nodes = self._by_hit(lambda graph_id: self.dataset.rows(paths.NODE_FEATURES, graph_id))
        assert nodes is not None
        return nodes

    def column(self, name: str) -> np.ndarray | None:
        return self._by_hit(lambda graph_id: self.dataset.column("nodes", name, graph_id))

    def particle_column(self, name: str) -> np.ndarray | None:
        return self.dataset.particle_column(name, self.graph_ids)

    def labels(self) -> np.ndarray:
        return np.concatenate([self.dataset.rows(paths.LABELS, at) for at in self.graph_ids])

    def _by_hit(self, read: Callable[[int], np.ndarray | None]) -> np.ndarray | None:
        joined = None
        for graph_id, hits in zip(self.graph_ids, self.hits, strict=True):
            if (values := read(graph_id)) is None:
                return None
            if joined is None:
                joined = np.zeros((self.n_hits, *values.shape[1:]), values.dtype)
            joined[hits] = values
        return joined
