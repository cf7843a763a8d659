"""Finding raw hits and their reader. A new format is one module, and one entry in `READERS`."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from heptrkx.data.hits import acts_csv, acts_spacepoints, colliderml, plain_table, trackml
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.ingest import Input
from heptrkx.data.sources import entries_of, matches_of
from heptrkx.errors import InputError
from heptrkx.settings.data import DataSettings
from heptrkx.settings.values import DataSource

log = logging.getLogger(__name__)


class Reader(Protocol):
    NAME: str

    def find(self, chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
        """The inputs in its format that have a file among the `chosen`."""

    def read(self, source: Input, settings: DataSettings) -> Iterator[RawEvent]:
        """An input's events, one at a time. Errors name the file."""


# The first that finds anything reads the data. ACTS has files with TrackML's names.
READERS: list[Reader] = [acts_csv, acts_spacepoints, trackml, colliderml, plain_table]


class RawData(NamedTuple):
    format: str
    inputs: list[Input]

    def read(self, source: Input, settings: DataSettings) -> Iterator[RawEvent]:
        return next(x for x in READERS if self.format == x.NAME).read(source, settings)


def find_raw(data: DataSource, settings: DataSettings) -> RawData | None:
    matches = list(matches_of(data))
    chosen = [x for path in matches for x in (entries_of(path) if path.is_dir() else [path])]
    chosen = [path for path in dict.fromkeys(chosen) if not path.is_dir()]
    for reader in READERS:
        if inputs := reader.find(chosen, settings):
            used = {path for each in inputs for path in each.files}
            if others := [path.name for path in chosen if path not in used]:
                log.info(
                    "read as %s, leaving out %d other file(s), such as %s",
                    *(reader.NAME, len(others), others[0]),
                )
            return RawData(reader.NAME, inputs)
    return None


def require_raw(data: DataSource, settings: DataSettings) -> RawData:
    if (found := find_raw(data, settings)) is None:
        raise InputError(
            f"{data}: has no raw events: TrackML's or ACTS's CSV files, ColliderML, or a CSV or "
            "Parquet table of hits"
        )
    return found
