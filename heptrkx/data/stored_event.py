"""One event of a dataset: a graph, or its sectors joined again by their hit ids."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.indexing import rows_of
from heptrkx.data.store import paths
from heptrkx.event.graph import NOISE, EventGraph, unchecked_graph
from heptrkx.event.truth import Truth


def hit_id_problem(dataset: Dataset, graph_ids: Sequence[int]) -> str | None:
    """Say why the hit ids of one event's graphs cannot each name one hit, if they cannot."""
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


class StoredEvent:
    """Nothing is read until it is asked for."""

    def __init__(self, dataset: Dataset, graph_ids: Sequence[int]) -> None:
        self.dataset, self.graph_ids, self.name = dataset, graph_ids, dataset.names[graph_ids[0]]

    @functools.cached_property
    def hits(self) -> list[np.ndarray]:
        """For each of its graphs, the hit of the event that each node is."""
        if len(self.graph_ids) == 1:
            return [np.arange(self.dataset.n_nodes[self.graph_ids[0]])]
        ids = [self.dataset.rows(paths.HIT_ID, graph_id) for graph_id in self.graph_ids]
        distinct = np.unique(np.concatenate(ids))
        return [np.searchsorted(distinct, own) for own in ids]

    def graph(self) -> EventGraph:
        """Join the nodes, their layers and modules, and the edges, in the order of the graphs."""
        dataset, each = self.dataset, zip(self.graph_ids, self.hits, strict=True)
        if len(self.graph_ids) == 1:
            ends = (paths.SENDERS, paths.RECEIVERS)
            senders, receivers = (dataset.rows(end, self.graph_ids[0]) for end in ends)
        else:
            senders, receivers = np.hstack([hits[dataset.ends(at)] for at, hits in each])
        nodes = self._by_hit(lambda graph_id: dataset.rows(paths.NODE_FEATURES, graph_id))
        assert nodes is not None
        ids = {name: x for name in ("layer", "module_id") if (x := self._column(name)) is not None}
        return unchecked_graph(nodes, senders, receivers, name=self.name, node_columns=ids)

    def labels(self) -> np.ndarray:
        return np.concatenate([self.dataset.rows(paths.LABELS, at) for at in self.graph_ids])

    def truth(self, steps: Sequence[str]) -> Truth | None:
        """Gather what the hits and any table of particles say, with `after_<step>` columns."""
        if (of_hits := self._column("particle_id")) is None:
            return None
        listed = self.dataset.particle_column("particle_id", self.graph_ids)
        table = dict[str, np.ndarray]()
        truth = replace(Truth.of_columns(self._column, table), is_complete=listed is not None)
        every = of_hits if truth.shared_with is None else np.append(of_hits, truth.shared_with)
        ids, weight = np.unique(every[every != NOISE]), truth.weight
        ids = table["particle_id"] = (
            ids if listed is None else np.union1d(ids, listed.astype(ids.dtype))
        )
        rows, here, signal = truth.particle_rows, truth.hit_counts(), of_hits != NOISE
        places = None if listed is None else rows_of(listed.astype(ids.dtype), ids)

        def read(name: str, otherwise: np.ndarray | float, required: bool = True) -> None:
            values = np.full(len(ids), otherwise, float)
            column = self.dataset.particle_column(name, self.graph_ids)
            if places is not None and column is not None:
                values[places] = column
            elif name in ("pt", "eta") and (column := self._column(name)) is not None:
                values[rows[signal]] = column[signal]
            if required or column is not None:
                table[name] = values

        for name in (
            "pt",
            "eta",
            "phi",
            "q",
            "vr",
            "vx",
            "vy",
            "vz",
            *(f"after_{step}" for step in steps),
        ):
            read(name, np.nan, required=False)
        read("hits", here)
        for name, least in (("layer_hits", "hits"), ("all_hits", "layer_hits")):
            read(name, table[least])
            table[name] = np.maximum(table[name], here)  # where overlapping sensors add some
        if weight is not None:
            read("weight", np.bincount(rows[signal], weight[signal], len(ids)))
        return truth

    def _column(self, name: str) -> np.ndarray | None:
        return self._by_hit(lambda graph_id: self.dataset.column("nodes", name, graph_id))

    def _by_hit(self, read: Callable[[int], np.ndarray | None]) -> np.ndarray | None:
        if len(self.graph_ids) == 1:
            return read(self.graph_ids[0])
        joined = None
        for graph_id, hits in zip(self.graph_ids, self.hits, strict=True):
            if (values := read(graph_id)) is None:
                return None
            if joined is None:
                count = max(own.max(initial=-1) for own in self.hits) + 1
                joined = np.zeros((count, *values.shape[1:]), values.dtype)
            joined[hits] = values
        return joined
