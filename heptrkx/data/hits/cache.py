"""Raw events in a cached store, as graphs without edges, so that fitting reads their files once."""

import functools
from collections.abc import Iterator

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.hits.reading import RawData, require_raw
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.messages import tell
from heptrkx.data.opening import cached_store
from heptrkx.errors import InputError, about
from heptrkx.event.graph import EventGraph
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.settings.data import READING, DataSettings
from heptrkx.settings.values import DataSource
from heptrkx.system.machine import cores_per_rank
from heptrkx.system.team import Team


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


def read_event(dataset: Dataset, at: int) -> tuple[Hits, Truth]:
    graph = dataset.read(at)
    r, phi, z = graph.nodes[:, :3].T.astype(np.float64)
    clusters, columns = graph.nodes[:, 3:], graph.node_columns
    ids = columns["layer"], columns["hit_id"], columns.get("module_id")
    hits = Hits(r, phi, z, *ids, clusters if clusters.any() else None, graph.name)
    return hits, Truth(columns["particle_id"], graph.particle_columns, columns.get("weight"))


def _produce(
    raw: RawData, settings: DataSettings, source: Input, report: Report
) -> Iterator[EventGraph]:
    for hits, truth in raw.checked(source, settings):
        if truth is None:
            raise InputError(f"{hits.name} has no truth, which training needs")
        clusters = np.zeros((len(hits), 3)) if hits.clusters is None else hits.clusters
        columns = {"hit_id": hits.hit_id, "layer": hits.layer, "module_id": hits.module_id}
        columns |= {"particle_id": truth.particle_id, "weight": truth.weight}
        yield EventGraph(
            np.column_stack([*hits.position, clusters]),
            np.zeros(0, int),
            np.zeros(0, int),
            name=hits.name,
            node_columns={name: values for name, values in columns.items() if values is not None},
            particle_columns=truth.particles,
        )
