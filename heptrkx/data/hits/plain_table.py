"""Any CSV or Parquet table of hits: a file an event, or many events with an event column."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from heptrkx.data.hits.columns import Wanted
from heptrkx.data.hits.csv_table import csv_chunks
from heptrkx.data.hits.parquet import is_parquet, parquet_chunks
from heptrkx.data.hits.raw_event import RawEvent, Table, check_hit_count, event_of, with_truth
from heptrkx.data.ingest import Input
from heptrkx.errors import InputError, about, cause_of
from heptrkx.graph import NOISE
from heptrkx.settings.data import ColumnSettings, DataSettings

log = logging.getLogger(__name__)

NAME = "table of hits"
_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq")
_NOT_HITS = ("readme", "license", "licence")
_KINDS: dict[str, type] = {
    key: float if key in "xyz" else int for key in ColumnSettings.model_fields
}
_REMEDY = (
    f"For each of {', '.join(_KINDS)} that it has, give the column's name or position from 0: "
    "--set 'data.columns={event_id: 0, x: 1, y: 2, z: 3}'"
)
_USUAL = ("event_id", "layer_id", "particle_id")
_CROWD = 100  # hits, which is more than a particle leaves


def find(chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
    tables = [path for path in chosen if _is_table(path)]
    if not tables and settings.columns and len(chosen) == 1:
        tables = list(chosen)
    return [Input(path, [path], alone=len(tables) == 1) for path in tables]


def read(source: Input, settings: DataSettings) -> Iterator[RawEvent]:
    path, wanted = source.path, wanted_columns(settings)
    chunks = parquet_chunks(path, wanted) if is_parquet(path) else csv_chunks(path, wanted)
    for event_id, table in _by_event(chunks, path):
        with about(path if event_id is None else f"{path}: event {event_id}"):
            event = event_of(event_name(source, event_id), table, settings.units)
            if "particle_id" in table:
                ids = _with_noise(table["particle_id"], settings.noise_id)
                event = with_truth(event, ids, settings.units)
        yield event


def wanted_columns(settings: DataSettings) -> Wanted:
    given = settings.columns.model_dump(exclude_none=True) if settings.columns else {}
    return Wanted(_KINDS, ("x", "y", "z"), given, _REMEDY, _USUAL)


def event_name(source: Input, event_id: int | None) -> str:
    """Several files may each count their events from 0, so those keep the file's name too."""
    stem = Path(source.path.name.removesuffix(".gz")).stem
    if event_id is None:
        return stem
    return f"event{event_id:09d}" if source.alone else f"event{event_id:09d}-{stem}"


def _is_table(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    return name.endswith(_SUFFIXES) and not name.startswith(_NOT_HITS)


def _with_noise(ids: np.ndarray, noise_id: int | None) -> np.ndarray:
    if noise_id is None and (ids == NOISE).any():
        raise InputError(
            "has particle_id -1, but in a plain table noise is 0 unless you say otherwise. "
            "If -1 is noise: --set data.noise_id=-1"
        )
    ids = np.where(ids == (noise_id or 0), NOISE, ids)
    particles, counts = np.unique(ids[ids != NOISE], return_counts=True)
    if counts.max(initial=0) > _CROWD:
        log.warning(
            "particle %d has over %d hits in an event. If it is noise: --set data.noise_id=%d",
            *(particles[counts.argmax()], _CROWD, particles[counts.argmax()]),
        )
    return ids


def _by_event(chunks: Iterable[Table], path: Path) -> Iterator[tuple[int | None, Table]]:
    """By rising event id. The rows wait in a temporary file, so they may come in any order."""
    runs: dict[int | None, list[tuple[int, int]]] = defaultdict(list)  # each: first byte, rows
    sizes: dict[int | None, int] = defaultdict(int)
    try:
        with tempfile.TemporaryFile() as waiting:
            for chunk in chunks:
                rows = np.rec.fromarrays(chunk.values(), [(k, v.dtype) for k, v in chunk.items()])
                for event_id, own in _runs(rows):
                    runs[event_id].append((waiting.tell(), len(own)))
                    sizes[event_id] += len(own)
                    with about(path):
                        check_hit_count(sizes[event_id])
                    waiting.write(own.tobytes())
            for event_id in sorted(runs, key=lambda key: key or 0):
                parts = []
                for start, count in runs[event_id]:
                    waiting.seek(start)
                    parts.append(np.frombuffer(waiting.read(count * rows.itemsize), rows.dtype))
                yield event_id, {key: np.concatenate([x[key] for x in parts]) for key in chunk}
    except OSError as error:
        raise InputError(
            f"{path}: cannot sort its rows in {tempfile.gettempdir()}: {cause_of(error)}. "
            "Set TMPDIR to a folder with room."
        ) from None


def _runs(rows: np.ndarray) -> Iterator[tuple[int | None, np.ndarray]]:
    if "event_id" not in (rows.dtype.names or ()):
        yield None, rows
    elif len(rows):
        rows = rows[np.argsort(rows["event_id"], kind="stable")]
        ids, starts = np.unique(rows["event_id"], return_index=True)
        yield from zip(ids.tolist(), np.split(rows, starts[1:]), strict=True)
