"""Finding raw hits and their reader. A new format is one module, and one entry in `READERS`."""

import itertools
import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from heptrkx.data.hits import acts_csv, acts_root, acts_spacepoints, plain_table, trackml
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.hits.units import in_gev, units_problem
from heptrkx.data.hits.weights import with_official_weights
from heptrkx.data.ingest import Input
from heptrkx.data.messages import held_messages
from heptrkx.data.sources import entries_of, holds_graphs, label_of, matches_of
from heptrkx.errors import InputError
from heptrkx.event.truth import BY
from heptrkx.settings.data import DataSettings
from heptrkx.settings.values import DataSource

log = logging.getLogger(__name__)


class Reader(Protocol):
    """One that keeps truth in files of its own also lists their kinds, as `TRUTH_FILES`."""

    NAME: str

    def find(self, chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
        """The inputs in its format that have a file among the `chosen`."""

    def read(self, source: Input, settings: DataSettings) -> Iterator[RawEvent]:
        """An input's events, one at a time. Errors name the file."""


# The first that finds anything reads the data. ACTS has files with TrackML's names.
READERS: list[Reader] = [acts_csv, acts_spacepoints, acts_root, trackml, plain_table]


class RawData(NamedTuple):
    format: str
    inputs: list[Input]

    @property
    def label(self) -> str:
        return f"{len(self.inputs)} input(s) from {self.inputs[0].path.parent}"

    @property
    def has_an_input_an_event(self) -> bool:
        return self._reader not in (acts_root, plain_table)

    @property
    def _reader(self) -> Reader:
        return next(reader for reader in READERS if self.format == reader.NAME)

    def read(self, source: Input, settings: DataSettings) -> Iterator[RawEvent]:
        if settings.hit_features and self._reader is not plain_table:
            raise InputError(
                f"{source.path}: data.hit_features needs a table of hits, and this is read as "
                f"{self.format}"
            )
        if settings.particle_columns and source.with_truth:
            events = _with_users_columns(self._reader.read(source, settings), source)
        else:
            events = self._reader.read(source, settings)
        if self._reader in (trackml, plain_table):  # ACTS's own files are in GeV
            events = in_gev(events, settings)
        return map(with_official_weights, events)

    def checked(self, source: Input, settings: DataSettings) -> Iterator[RawEvent]:
        """The same for events that are to be joined into graphs, so that they need hits in mm."""
        if self.format == trackml.NAME and not _of_kinds(source.files, ["hits"]):
            raise InputError(f"{source.path}: its event has no -hits.csv file")
        for event in self.read(source, settings):
            if problem := units_problem(event, settings):
                raise InputError(f"{source.path}: {problem}")
            yield event

    def every_event(self, settings: DataSettings) -> Iterator[RawEvent]:
        """Yield the checked events of all inputs. With data.skip_bad a bad one is warned of."""
        for source in self.inputs:
            try:
                yield from self.checked(source, settings)
            except InputError as error:
                if not settings.skip_bad:
                    raise
                log.warning("skipped %s", error)

    def first_events(self, settings: DataSettings, count: int = 10) -> list[RawEvent]:
        """Read a few events that have hits, quietly, to tell what detector they are from."""
        with held_messages():
            events = self.without_cells().every_event(settings)
            return list(itertools.islice((x for x in events if len(x.hits)), count))

    def without_truth(self) -> "RawData":
        inputs = self._without(getattr(self._reader, "TRUTH_FILES", ())).inputs
        return self._replace(inputs=[each._replace(with_truth=False) for each in inputs])

    def without_cells(self) -> "RawData":
        return self._without(["cells"])

    def _without(self, kinds: Collection[str]) -> "RawData":
        inputs = []
        for each in self.inputs:
            unwanted = set(_of_kinds(each.files, kinds)) - {each.path}
            inputs.append(each._replace(files=[x for x in each.files if x not in unwanted]))
        return self._replace(inputs=inputs)


def _with_users_columns(events: Iterator[RawEvent], source: Input) -> Iterator[RawEvent]:
    for event in events:
        truth = event.truth
        if truth and truth.n_particles and not any(x.startswith(BY) for x in truth.particles):
            raise InputError(
                f"{source.path}: data.particle_columns needs a plain table of hits, with a table "
                "of particles beside it"
            )
        yield event


def _of_kinds(paths: Sequence[Path], kinds: Collection[str]) -> list[Path]:
    return [path for path in paths if any(f"-{kind}.csv" in path.name.lower() for kind in kinds)]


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


def holds_raw(data: DataSource | None, settings: DataSettings) -> bool:
    """Whether it is raw hits and not graphs. Graphs win where a folder has both."""
    if data is None or holds_graphs(data):
        return False
    with held_messages():  # whoever reads it says what is left out
        return find_raw(data, settings) is not None


def require_raw(data: DataSource, settings: DataSettings) -> RawData:
    if (found := find_raw(data, settings)) is None:
        raise InputError(
            f"{label_of(data)}: has no raw events: TrackML's or ACTS's files, or a table of hits "
            "in CSV, Parquet or ROOT"
        )
    return found if settings.cells else found.without_cells()
