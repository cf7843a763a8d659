"""Raw events in a cached store, as graphs without edges, so that fitting reads their files once."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.geometry import Hits
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.hits.reading import RawData, require_raw
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.messages import tell
from heptrkx.data.opening import cached_store
from heptrkx.errors import InputError, about
from heptrkx.graph import EventGraph
from heptrkx.settings.data import READING, DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.machine import cores_per_rank
from heptrkx.system.team import Team

_BY_HIT = ("hit_id", "particle_id", "weight", "module_id")


def open_hits(data: DataSource, settings: DataSettings, key: str) -> Dataset:
    """Events that all have truth. Messages name them by the `key` of their setting."""
    with about(key):
        raw, reading = require_raw(data, settings), settings.model_dump(include=set(READING))
        write = functools.partial(
            ingest,
            raw.inputs,
            functools.partial(_produce, raw._replace(inputs=[]), settings),
            settings=["hits", reading],
            skip_bad=settings.skip_bad,
            team=Team(cores_per_rank(1)),  # the other ranks wait meanwhile
        )
        stamps = [(each.stamp(), each.alone) for each in raw.inputs]
        store = cached_store(["hits", stamps, reading, settings.skip_bad], raw.label, write)
    tell(store.notes)
    return Dataset([store], key)


def read_event(hits: Dataset, at: int) -> RawEvent:
    graph = hits.read(at)
    r, phi, z = graph.nodes[:, :3].T.astype(np.float64)
    clusters, columns = graph.nodes[:, 3:], graph.node_columns
    by_hit: dict[str, Any] = {name: columns[name] for name in _BY_HIT if name in columns}
    return RawEvent(
        graph.name,
        Hits(r, phi, z, columns["layer"]),
        particles=dict(graph.particle_columns),
        clusters=clusters if clusters.any() else None,
        **by_hit,
    )


def _produce(
    raw: RawData, settings: DataSettings, source: Input, report: Report
) -> Iterator[EventGraph]:
    for event in raw.checked(source, settings):
        if event.particles is None:
            raise InputError(f"{event.name} has no truth, which training needs")
        clusters = np.zeros((len(event.hit_id), 3)) if event.clusters is None else event.clusters
        columns = {name: getattr(event, name) for name in _BY_HIT} | {"layer": event.hits.layer}
        yield EventGraph(
            np.column_stack([*event.hits[:3], clusters]),
            np.zeros(0, int),
            np.zeros(0, int),
            name=event.name,
            node_columns={name: values for name, values in columns.items() if values is not None},
            particle_columns=event.particles,
        )
