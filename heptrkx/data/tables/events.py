"""The rows of a table, an event at a time, in the memory of one event."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from heptrkx.data.tables.columns import Columns, Wanted, joined
from heptrkx.data.tables.opening import Table
from heptrkx.errors import InputError, about, cause_of

Event = tuple[int | None, Columns]  # None where the table is all one event, and has no id for it


def events_of(table: Table, wanted: Wanted, may_read_twice: bool) -> Generator[Event]:
    """Rows that hold lists are events, in their order. Other rows are grouped by rising event id.

    Args:
        may_read_twice: whether the event ids are quick to read alone, to see if they are in order.
    """
    chunks = table.chunks(wanted)
    if (first := next(chunks, None)) is None:
        return
    chunks, scalars = itertools.chain([first], chunks), {k for k, v in first.items() if not v.ndim}
    has_lists = any(wanted.names([key]) & set(table.lists) for key in first) or bool(scalars)
    if has_lists and "particle_id" not in scalars and "event_id" not in first.keys() - scalars:
        yield from _a_row_an_event(chunks)
    elif "event_id" not in first:
        yield None, joined(map(_spread, chunks))
    elif may_read_twice and _is_in_order(table, wanted):
        for event_id, runs in itertools.groupby(_runs(chunks), lambda run: run[0]):
            yield event_id, joined(columns for _, columns in runs)
    else:
        with closing(Spool()) as spool:
            for event_id, columns in _runs(chunks):
                spool.add(event_id, columns)
            for event_id in sorted(spool.ids):
                yield event_id, spool.read(event_id)


def _a_row_an_event(rows: Iterator[Columns]) -> Iterator[Event]:
    """Without event ids, a row's number is its id, unless it is the only row."""
    ahead, seen = list(itertools.islice(rows, 2)), dict[int, int]()
    is_alone = len(ahead) == 1
    for number, row in enumerate(itertools.chain(ahead, rows)):
        event_id = int(row.get("event_id", number))
        if (earlier := seen.setdefault(event_id, number)) != number:
            raise InputError(
                f"entries {earlier} and {number} both have the event id {event_id}. Name a column "
                "that tells them apart with data.columns.event_id"
            )
        with about(f"event {event_id}"):
            columns = _spread(row)
        yield None if is_alone and "event_id" not in row else event_id, columns


def _spread(chunk: Columns) -> Columns:
    """Repeat the single values of a row of lists, so that all its columns have one length."""
    lengths = {key: len(values) for key, values in chunk.items() if values.ndim}
    if len(set(lengths.values())) > 1:
        raise InputError(f"its lists differ in length: {lengths}")
    length = max(lengths.values())
    return {key: x if x.ndim else np.full(length, x) for key, x in chunk.items()}


def _runs(chunks: Iterable[Columns]) -> Iterator[tuple[int, Columns]]:
    for chunk in map(_spread, chunks):
        order = np.argsort(chunk["event_id"], kind="stable")
        ids, starts = np.unique(chunk["event_id"][order], return_index=True)
        for event_id, rows in zip(ids.tolist(), np.split(order, starts[1:]), strict=False):
            yield event_id, {key: values[rows] for key, values in chunk.items()}


def _is_in_order(table: Table, wanted: Wanted) -> bool:
    last = np.zeros(0, int)
    for chunk in table.chunks(wanted.only(["event_id"])):
        ids = np.append(last, chunk["event_id"])
        if (ids[1:] < ids[:-1]).any():
            return False
        last = ids[-1:]
    return True


class Spool(ExitStack):
    """Rows that wait in a temporary file until their event's turn."""

    def __init__(self) -> None:
        super().__init__()
        with _with_room():
            self._file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._runs: dict[int, list[tuple[int, int]]] = defaultdict(list)  # each: first byte, rows
        self._type = np.dtype([])

    @property
    def ids(self) -> Iterable[int]:
        return self._runs.keys()

    def add(self, event_id: int, columns: Columns) -> None:
        self._type = np.dtype([(key, values.dtype) for key, values in columns.items()])
        rows = np.rec.fromarrays(list(columns.values()), self._type)
        with _with_room():
            self._runs[event_id].append((self._file.seek(0, 2), len(rows)))
            self._file.write(rows.tobytes())

    def read(self, event_id: int) -> Columns:
        return joined(self._run(*run) for run in self._runs[event_id])

    def _run(self, start: int, count: int) -> Columns:
        with _with_room():
            self._file.seek(start)
            rows = np.frombuffer(self._file.read(count * self._type.itemsize), self._type)
        return {key: rows[key] for key in self._type.names or ()}


class EventLookup(Spool):
    """The events of one table by their ids, for those of another. Each is read only once."""

    def __init__(self, events: Generator[Event]) -> None:
        super().__init__()
        self._events = self.enter_context(closing(events))
        self._of_every_event: Columns | None = None

    @property
    def serves_every_event(self) -> bool:
        return self._of_every_event is not None

    def find(self, event_id: int | None) -> Columns | None:
        """A table without event ids serves any event. So does its only event, for an id of None."""
        if event_id is not None and event_id in self.ids:
            return self.read(event_id)
        for own, columns in self._events:
            if own is None or (event_id is None and next(self._events, None) is None):
                self._of_every_event = columns
            elif own == event_id:
                return columns
            else:
                self.add(own, columns)
        return self._of_every_event


@contextmanager
def _with_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot sort its rows in {tempfile.gettempdir()}: {cause_of(error)}. "
            "Set TMPDIR to a folder with room."
        ) from None
