"""Writing the graphs of raw events into a store."""

import functools
from collections.abc import Iterator
from pathlib import Path

from heptrkx.data.hits.reading import RawData
from heptrkx.data.ingest import Input, Report, ingest
from heptrkx.data.messages import tell
from heptrkx.data.opening import cached_store
from heptrkx.data.store.reader import Store
from heptrkx.event.graph import EventGraph
from heptrkx.reconstruction.graphs.builder import GraphBuilder
from heptrkx.reconstruction.labelled_graphs import graphs_of, notes_of
from heptrkx.settings.data import READING, DataSettings
from heptrkx.system.machine import cores_per_rank
from heptrkx.system.team import Team


def cached_graphs(raw: RawData, builder: GraphBuilder, reading: DataSettings) -> Store:
    """Open the graphs in the cache, where the first process to want them builds them."""
    stamps = [(each.stamp(), each.alone) for each in raw.inputs]
    key = [stamps, builder.identity(), reading.model_dump(include={*READING, "skip_bad"})]
    write = functools.partial(write_graphs, raw, builder, reading, Team(cores_per_rank(1)))
    store = cached_store(key, f"the graphs of {raw.label}", write)
    tell(store.notes)
    return store


def write_graphs(
    raw: RawData, builder: GraphBuilder, reading: DataSettings, team: Team, path: Path
) -> None:
    raw = raw.without_cells() if builder.detector.low_charge is None else raw
    ingest(
        raw.inputs,
        functools.partial(_produce, raw._replace(inputs=[]), builder, reading),
        path,
        settings=[builder.identity(), reading.model_dump(include=set(READING))],
        skip_bad=reading.skip_bad,
        team=team,
        summarise=functools.partial(notes_of, builder),
    )


def _produce(
    raw: RawData, builder: GraphBuilder, reading: DataSettings, source: Input, report: Report
) -> Iterator[EventGraph]:
    for hits, truth in raw.checked(source, reading):
        yield from graphs_of(builder, hits, truth, report)
