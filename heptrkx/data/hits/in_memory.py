"""Hits from a pandas DataFrame, or a dict of columns."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.hits import plain_table
from heptrkx.data.hits.cells import cell_columns, clusters_of
from heptrkx.data.hits.table_columns import columns_among
from heptrkx.data.hits.units import units_problem
from heptrkx.data.tables.columns import Columns, Wanted, as_kind, locate, tidy_name
from heptrkx.errors import InputError, about
from heptrkx.event.hits import Hits
from heptrkx.settings.data import DataSettings

_NAME = "the hits"


def hits_from(hits: Any, cells: Any, settings: DataSettings) -> tuple[Hits, np.ndarray, int]:
    """Return one event without its truth, [N] the hit that each row is or -1 if it has no
    position, and the event_id or 0."""
    with about("hits"):
        wanted = columns_among([tidy_name(x) for x, _ in _columns(hits)], settings, False)
        table = _table(hits, wanted._replace(usual=("layer_id",)))
        if len(events := np.unique(table.get("event_id", []))) > 1:
            raise InputError(f"has {len(events)} values of event_id; give one event at a time")
        event, _, of_placed = plain_table.hits_of(_NAME, table, settings)
        if problem := units_problem(event, settings):
            raise InputError(problem)
    if cells is not None:
        with about("cells"):
            clusters = clusters_of([_table(cells, cell_columns("ch"))], event.hits.hit_id)
        event = event.with_clusters(clusters)
    row_hits = np.full(len(table["z"]), -1)
    row_hits[~np.isnan(table["z"])] = of_placed
    return event.hits, row_hits, int(events.sum())


@contextmanager
def as_files(data: Any) -> Iterator[Any]:
    """Yield `data` itself; or for a table in memory, the path of a copy that reads as it does."""
    if not hasattr(data, "items"):
        yield data
        return
    import pyarrow
    from pyarrow import parquet

    with tempfile.TemporaryDirectory() as folder:
        names, columns = zip(*_columns(data), strict=True) if len(data.keys()) else ((), ())
        try:
            table = pyarrow.table(
                [pyarrow.array(x, from_pandas=True) for x in columns], list(names)
            )
        except pyarrow.ArrowException as error:
            raise InputError(f"the table is not of columns of numbers ({error})") from None
        parquet.write_table(table, path := Path(folder, "hits.parquet"))
        try:
            yield path
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the table")) from None


def _columns(frame: Any) -> list[tuple[str, np.ndarray]]:
    if not hasattr(frame, "items"):
        raise InputError(f"is a {type(frame).__name__}, not a DataFrame or a dict of columns")
    return [(str(name), np.asarray(values)) for name, values in frame.items()]


def _table(frame: Any, wanted: Wanted) -> Columns:
    columns = _columns(frame)
    places = locate(wanted, [tidy_name(name) for name, _ in columns])
    if len({columns[at][1].shape for at in places.values()}) > 1:
        raise InputError("its columns differ in length")
    return {
        key: as_kind(*columns[at], wanted.kinds[key], key in wanted.with_gaps)
        for key, at in places.items()
    }
