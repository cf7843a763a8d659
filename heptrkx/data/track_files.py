"""The two files of tracks: each hit's track, as TrackML took it, and a row for each track."""

import re
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType

import numpy as np

from heptrkx.data.dataset import Dataset, event_name
from heptrkx.data.messages import held_messages
from heptrkx.data.store import paths
from heptrkx.data.stored_event import hit_id_problem
from heptrkx.data.tables.opening import open_table
from heptrkx.data.tables.writing import Lists, TableWriter, check_table_name
from heptrkx.errors import InputError, writing_to
from heptrkx.event.tracks import COVARIANCES, PARAMETERS, Tracks

_OF_HITS = ["event_id", "hit_id", "track_id"]
_OF_TRACKS = [
    *("event_id", "track_id", "n_hits", "n_holes", "score", "chi2", "ndf", *PARAMETERS),
    *sorted(COVARIANCES, key=lambda name: name.startswith("cov")),
    *("pt", "eta", "charge", "fitted", "n_outliers", "field_tesla"),
]


def check_submission(dataset: Dataset, path: Path) -> None:
    dataset.require_truth("hit_id", "a submission")
    for graph_ids in _events(dataset).values():
        if problem := hit_id_problem(dataset, graph_ids) or _negative_id(dataset, graph_ids):
            raise InputError(
                f"{dataset.label}: a submission needs an id for each hit, but {problem}. If the "
                "files hold them in another array: --set data.attributes.hit_id=NAME"
            )
    check_track_files(path, None)


def check_track_files(hits: Path | None, tracks: Path | None) -> None:
    """Refuse to replace anything but an earlier file of the same kind."""
    if hits and tracks and hits.resolve() == tracks.resolve():
        raise InputError(f"{hits}: is named for both the hits and the tracks; give each a file")
    kinds = (hits, _OF_HITS, "a submission"), (tracks, _OF_TRACKS, "a table of fitted tracks")
    for path, columns, kind in kinds:
        if path:
            check_table_name(path)
            with writing_to(path):
                if path.exists() and not _may_be_replaced(path, columns):
                    raise InputError(f"{path}: exists, and is not {kind}; choose another name")


def _may_be_replaced(path: Path, columns: list[str]) -> bool:
    with path.open("rb") as file:
        if not file.read(1):
            return True
    with suppress(InputError), held_messages():
        table = open_table(path, columns)
        lists = {*table.lists, *(f"n{name}" for name in table.lists)}  # and ROOT's counts of those
        return [name for name in table.names if name not in lists] == columns
    return False


def track_table(event_id: int, tracks: Tracks) -> dict[str, np.ndarray]:
    """Return the columns that users get of an event's fitted tracks."""
    known: dict[str, np.ndarray] = {
        "event_id": np.full(len(tracks), event_id, np.int64),
        "track_id": np.arange(len(tracks)) + 1,
        "n_hits": tracks.sizes.astype(np.int32),
        "score": np.full(len(tracks), np.nan),
        **tracks.columns,
    }
    return {name: known[name] for name in _OF_TRACKS}


class EventIds:
    """If an event's name has no number, its id is its place in the file at this path."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._names = path, dict[int, str]()

    def add(self, name: str) -> int:
        if (number := event_number(name)) is None:
            number = len(self._names)
        if number in self._names:
            raise InputError(
                f"{self._names[number]} and {name} would both have the event_id {number} in "
                f"{self._path}; reconstruct them into separate files"
            )
        self._names[number] = name
        return number


class TrackFiles(ExitStack):
    """The files appear when this is closed without an error. Unless `written`, it only checks."""

    def __init__(self, hits: Path | None, tracks: Path | None, written: bool = True) -> None:
        super().__init__()
        self._ids, self._tables = EventIds(hits or tracks), dict[str, TableWriter]()
        with ExitStack() as opening:
            for tree, path in (("hits", hits), ("tracks", tracks)):
                if path and written:
                    self._tables[tree] = opening.enter_context(TableWriter(path, tree))
            self.push(opening.pop_all())
        self.push(self._finish)

    def add(self, name: str, hit_id: np.ndarray, tracks: Tracks) -> None:
        number = self._ids.add(name)
        rows, track_id = tracks.rows_by_hit()
        self.add_hits(number, hit_id[rows], track_id)
        if table := self._tables.get("tracks"):
            of_hits = {"hit_ids": hit_id[tracks.hits].astype(np.int64), **tracks.hit_columns}
            lists = {key: Lists(values, tracks.offsets) for key, values in of_hits.items()}
            table.add({**track_table(number, tracks), **lists})

    def add_hits(self, event_id: int, hit_id: np.ndarray, track_id: np.ndarray) -> None:
        if table := self._tables.get("hits"):
            ids = hit_id if hit_id.dtype == np.uint64 else hit_id.astype(np.int64)
            columns = np.full(len(ids), event_id, np.int64), ids, track_id.astype(np.int64)
            table.add(dict(zip(_OF_HITS, columns, strict=True)))

    def _finish(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """Both are written to their ends before either takes its name."""
        for table in () if error else self._tables.values():
            table.finish()


def event_number(name: str) -> int | None:
    """Return the id in an event's name, or None if the name has no number.

    An id from a table's column starts the name, and wins. Otherwise it is the one number after
    "event" or "evt", or else the only number.
    """
    if from_column := re.match(r"event(-\d{8,}|\d{9,})(-|$)", name):
        return int(from_column[1])
    found = re.findall(r"(?:event|evt)(?:_?id)?\D?(\d+)", name, re.IGNORECASE)
    numbers = list(dict.fromkeys(map(int, found or re.findall(r"\d+", name))))
    if len(numbers) > 1:
        raise InputError(
            f"the name {name} has several numbers, so its event_id cannot be told. Name the file "
            f"like event{numbers[-1]}, or give a table of hits a column event_id"
        )
    return numbers[0] if numbers else None


def write_submission(dataset: Dataset, predictions: Path, path: Path) -> None:
    """Write the tracks of a folder of predictions, counted from 1, with 0 for none."""
    with TrackFiles(path, None) as file:
        for number, graphs in sorted(_events(dataset).items()):
            ids = np.concatenate([dataset.rows(paths.HIT_ID, at) for at in graphs])
            tracks = np.concatenate([_tracks(predictions, dataset.names[at]) for at in graphs])
            ids, first = np.unique(ids, return_index=True)  # sectors overlap
            file.add_hits(number, ids, tracks[first] + 1)


def _negative_id(dataset: Dataset, graph_ids: list[int]) -> str | None:
    for graph_id in graph_ids:
        if (lowest := dataset.rows(paths.HIT_ID, graph_id).min(initial=0)) < 0:
            return f"{dataset.names[graph_id]} has the id {lowest}, as a type too narrow leaves"
    return None


def _events(dataset: Dataset) -> dict[int, list[int]]:
    """The graphs of each event id."""
    events: dict[int, list[int]] = {}
    for graphs in dataset.events(np.arange(len(dataset))):
        name = event_name(dataset.names[graphs[0]])
        if (number := event_number(name)) is None:
            raise InputError(f"{dataset.label}: the name {name} has no number to be its event_id")
        if (first := events.setdefault(number, graphs)) is not graphs:
            raise InputError(
                f"{dataset.label}: {dataset.names[first[0]]} and {name} would both have the "
                f"event_id {number} in a submission"
            )
    return events


def _tracks(folder: Path, name: str) -> np.ndarray:
    try:
        with np.load(folder / f"{name}.npz") as written:
            return written["track_id"]
    except FileNotFoundError:
        raise InputError(f"{folder}: lacks {name}.npz; all ranks must share this folder") from None
