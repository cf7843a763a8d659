"""One event's hits from a pandas DataFrame, or a dict of columns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.hits import plain_table
from heptrkx.data.hits.cells import cell_columns, clusters_of
from heptrkx.data.hits.columns import Wanted, as_kind, locate, tidy_name
from heptrkx.data.hits.raw_event import RawEvent, Table, event_of
from heptrkx.data.hits.reading import RawData
from heptrkx.data.hits.units import units_problem
from heptrkx.data.ingest import Input
from heptrkx.errors import InputError, about
from heptrkx.settings.data import DataSettings

_NAME = "the hits"


def event_from(hits: Any, cells: Any, settings: DataSettings) -> RawEvent:
    """Truth is not read."""
    wanted = plain_table.wanted_columns(settings)
    kinds = {key: kind for key, kind in wanted.kinds.items() if key != "particle_id"}
    given = {key: source for key, source in wanted.given.items() if key in kinds}
    with about("hits"):
        table = _table(hits, wanted._replace(kinds=kinds, given=given, usual=("layer_id",)))
        if len(events := np.unique(table.get("event_id", []))) > 1:
            raise InputError(f"has {len(events)} values of event_id; give one event at a time")
        event = event_of(_NAME, table, settings.units)
        if problem := units_problem(event, settings):
            raise InputError(problem)
    if cells is None:
        return event
    columns = cell_columns("ch") | {"hit_id": int}
    with about("cells"):
        clusters = clusters_of(_table(cells, Wanted(columns, columns)), "ch", event.hit_id)
    return event._replace(clusters=clusters)


def as_raw_data(event: RawEvent) -> RawData:
    """For what is fitted to the first events of some data."""

    class OneEvent(RawData):
        def read(self, source: Input, settings: DataSettings) -> Iterator[RawEvent]:
            yield event

    return OneEvent(plain_table.NAME, [Input(Path(_NAME), [])])


def _table(frame: Any, wanted: Wanted) -> Table:
    if not hasattr(frame, "items"):
        raise InputError(f"is a {type(frame).__name__}, not a DataFrame or a dict of columns")
    columns = [(str(name), np.asarray(values)) for name, values in frame.items()]
    places = locate(wanted, [tidy_name(name) for name, _ in columns])
    if len({columns[at][1].shape for at in places.values()}) > 1:
        raise InputError("its columns differ in length")
    return {key: as_kind(*columns[at], wanted.kinds[key]) for key, at in places.items()}
