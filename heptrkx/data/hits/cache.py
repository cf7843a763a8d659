"""Stores that are made of raw events: of their graphs, or of their hits, which fitting reads."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.hits.reading import RawData, require_raw
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.messages import tell
from heptrkx.data.opening import cached_store
from heptrkx.data.store.reader import Store
from heptrkx.errors import InputError, about
from heptrkx.event.graph import EventGraph
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.settings.data import READING, DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.machine import cores_per_rank
from heptrkx.system.team import Team


class Recipe(NamedTuple):
    """How events become the graphs of a store."""

    identity: Any  # all that the graphs depend on beside the events
    make: Callable[[Hits, Any, Report], Iterable[EventGraph]]  # is given the Truth, or None
    summarise: Callable[[list[Report]], Report] | None = None

    def write(self, raw: RawData, reading: DataSettings, team: Team, path: Path) -> None:
        produce = functools.partial(self._produce, raw._replace(inputs=[]), reading)
        key = [self.identity, reading.model_dump(include=set(READING))]
        ingest(raw.inputs, produce, path, key, team, reading.skip_bad, self.summarise)

    def cached(self, raw: RawData, reading: DataSettings, what: str) -> Store:
        """Open the store in the cache. The first process to want it writes it, and others wait."""
        stamps = [(each.stamp(), each.alone) for each in raw.inputs]
        key = [stamps, self.identity, reading.model_dump(include={*READING, "skip_bad"})]
        write = functools.partial(self.write, raw, reading, Team(cores_per_rank(1)))
        tell((store := cached_store(key, what, write)).notes)
        return store

    def _produce(
        self, raw: RawData, reading: DataSettings, source: Input, report: Report
    ) -> Iterator[EventGraph]:
        for hits, truth in raw.checked(source, reading):
            yield from self.make(hits, truth, report)


def open_hits(data: DataSource, settings: DataSettings, key: str) -> Dataset:
    """Open events that all have truth. Messages name them by the `key` of their setting."""
    with about(key):
        raw = require_raw(data, settings)
        return Dataset([Recipe("hits", _without_edges).cached(raw, settings, raw.label)], key)


def read_event(dataset: Dataset, at: int) -> tuple[Hits, Truth]:
    graph = dataset.read(at)
    r, phi, z = graph.nodes[:, :3].T.astype(np.float64)
    clusters, features, columns = graph.nodes[:, 3:6], graph.nodes[:, 6:], graph.node_columns
    ids = columns["layer"], columns["hit_id"], columns.get("module_id")
    hits = Hits(r, phi, z, *ids, clusters if clusters.any() else None, graph.name)
    if features.shape[1]:
        hits = replace(hits, features=features)
    return hits, Truth.of_columns(columns.get, graph.particle_columns)


def _without_edges(hits: Hits, truth: Truth | None, _: Report) -> Iterator[EventGraph]:
    if truth is None:
        raise InputError(f"{hits.name} has no truth, which training needs")
    clusters = np.zeros((len(hits), 3)) if hits.clusters is None else hits.clusters
    features = () if hits.features is None else hits.features.T
    nodes, none = np.column_stack([*hits.position, clusters, *features]), np.zeros(0, int)
    columns = {"hit_id": hits.hit_id, "layer": hits.layer, "module_id": hits.module_id}
    columns |= truth.columns()
    known = {name: values for name, values in columns.items() if values is not None}
    yield EventGraph(
        nodes, none, none, name=hits.name, node_columns=known, particle_columns=truth.particles
    )
