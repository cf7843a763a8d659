"""Files of tracks, as TrackML took them: event_id, hit_id and track_id for each hit."""

import re
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from heptrkx.data.dataset import Dataset, event_name
from heptrkx.data.store import paths
from heptrkx.data.stored_event import hit_id_problem
from heptrkx.data.tables.writing import check_csv_name, writing_csv
from heptrkx.errors import InputError, writing_to
from heptrkx.system.compressed import opened

_HEADER = b"event_id,hit_id,track_id\n"


def check_submission(dataset: Dataset, path: Path) -> None:
    dataset.require_truth("hit_id", "a submission")
    for graph_ids in _events(dataset).values():
        if problem := hit_id_problem(dataset, graph_ids) or _negative_id(dataset, graph_ids):
            raise InputError(
                f"{dataset.label}: a submission needs an id for each hit, but {problem}. If the "
                "files hold them in another array: --set data.attributes.hit_id=NAME"
            )
    check_track_file(path)


def check_track_file(path: Path) -> None:
    """Refuse to replace anything but an earlier file of tracks."""
    check_csv_name(path)
    with writing_to(path), suppress(FileNotFoundError):
        with suppress(EOFError, zlib.error), opened(path) as file:
            if file.read(len(_HEADER)) in (_HEADER, b""):
                return
        raise InputError(f"{path}: exists, and is not a submission; choose another name")


class TrackFile(ExitStack):
    """The file appears when this is closed without an error. Unless `written`, it only checks."""

    def __init__(self, path: Path, written: bool = True) -> None:
        super().__init__()
        self._path, self._names = path, dict[int, str]()
        self._file = self.enter_context(writing_csv(path)) if written else None
        self._write(_HEADER)

    def add(self, name: str, hit_id: np.ndarray, track_id: np.ndarray) -> None:
        """Write an event's rows. If its name has no number, its id is its place in the file."""
        if (number := event_number(name)) is None:
            number = len(self._names)
        if number in self._names:
            raise InputError(
                f"{self._names[number]} and {name} would both have the event_id {number} in "
                f"{self._path}; reconstruct them into separate files"
            )
        self._names[number] = name
        if self._file:
            rows = zip(hit_id.tolist(), track_id.tolist(), strict=True)
            self._write("".join(f"{number},{hit},{track}\n" for hit, track in rows).encode())

    def _write(self, text: bytes) -> None:
        if self._file:
            with writing_to(self._path):
                self._file.write(text)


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
    with TrackFile(path) as file:
        for _, graphs in sorted(_events(dataset).items()):
            ids = np.concatenate([dataset.rows(paths.HIT_ID, at) for at in graphs])
            tracks = np.concatenate([_tracks(predictions, dataset.names[at]) for at in graphs])
            ids, first = np.unique(ids, return_index=True)  # sectors overlap
            file.add(event_name(dataset.names[graphs[0]]), ids, tracks[first] + 1)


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
