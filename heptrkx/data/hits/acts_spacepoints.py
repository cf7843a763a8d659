"""ACTS's `<event>-spacepoint.csv`: positions without truth, and in older files without layers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from heptrkx.data.hits.acts_ids import layers_of
from heptrkx.data.hits.event_files import by_kind, events_among
from heptrkx.data.hits.raw_event import RawEvent, event_of
from heptrkx.data.ingest import Input
from heptrkx.data.tables.csv_file import read_table
from heptrkx.errors import about
from heptrkx.settings.data import DataSettings

NAME = "ACTS space points"
_KINDS = ("spacepoint", "spacepoints")
_IDS, _SENSORS = ("measurement_id", "measurement_id_1"), ("geometry_id", "geometry_id_1")


def find(chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
    events = events_among(chosen, _KINDS).values()
    return [Input(path, [path]) for files in events for path in files.values()]


def read(source: Input, settings: DataSettings) -> Iterator[RawEvent]:
    optional = dict.fromkeys(_IDS, int) | dict.fromkeys(_SENSORS, np.uint64)
    table = read_table(source.path, dict.fromkeys("xyz", float), optional)
    for name in table.keys() & _SENSORS:
        table |= layers_of(table[name])
    for name in table.keys() & _IDS:
        # One strip can be in several space points, which then go by their rows.
        if len(np.unique(table[name])) == len(table[name]):
            table["hit_id"] = table[name]
    with about(source.path):
        yield event_of(by_kind(source.files, _KINDS)[0], table, settings.units)
