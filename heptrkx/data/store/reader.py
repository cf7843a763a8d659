"""Reading the HDF5 store: an index in memory, and rows from the file on demand."""

import json
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from heptrkx.data.rows import widened
from heptrkx.data.store import paths
from heptrkx.data.store.encoding import DIGESTED, Encoded
from heptrkx.data.store.tables import ArrayTable, DiskTable, Table, row_bytes
from heptrkx.errors import InputError, about, cause_of
from heptrkx.event.graph import EventGraph, check_fits_memory, frame_from

FORMAT = "heptrkx-store"
VERSION = 2
_BLOCK_BYTES = 1 << 23
_REQUIRED = (paths.NODE_FEATURES, paths.SENDERS, paths.RECEIVERS, paths.INPUT_ROW)


def is_store(path: Path) -> bool:
    """Whether the file starts as HDF5 does, so that a damaged store is reported as one."""
    if path.is_dir():
        return False
    try:
        with path.open("rb") as file:
            return file.read(8) == b"\x89HDF\r\n\x1a\n"
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {cause_of(error)}") from None


class Store:
    """An open store. `tables` maps a dataset's name to its rows, wherever they are held."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # Stores never change once written, and many cluster file systems have no locks.
            self._file = h5py.File(path, "r", locking=False)
            self._read_index(self._file)
        except InputError:
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, IndexError) as error:
            raise InputError(f"{path}: the store is damaged or truncated: {error}") from None

    def _read_index(self, file: h5py.File) -> None:
        if file.attrs.get("format") != FORMAT:
            raise InputError(f"{self.path}: an HDF5 file, but not a heptrkx store")
        if file.attrs["version"] > VERSION:
            raise InputError(
                f"{self.path}: store format {file.attrs['version']} is newer than this heptrkx "
                f"reads ({VERSION}); upgrade heptrkx"
            )
        self.coordinates = frame_from(json.loads(file.attrs["coordinates"]))
        self.notes = json.loads(file.attrs["notes"])
        self.names: list[str] = [name.decode() for name in file["events/name"][:]]
        self.digests: np.ndarray = file[paths.DIGESTS][:]
        self.true_edges: np.ndarray = file["events/true_edges"][:]
        self.offsets = {kind: file[f"events/offsets/{kind}"][:] for kind in paths.KINDS}
        for kind, offsets in self.offsets.items():
            if len(offsets) != len(self) + 1 or offsets[0] != 0 or (np.diff(offsets) < 0).any():
                raise ValueError(f"events/offsets/{kind} is not an index of its graphs")
        self.tables: dict[str, Table] = {}
        self._present: dict[str, np.ndarray] = {}
        for name in _datasets(file):
            if len(file[name]) != self.offsets[paths.kind_of(name)][-1]:
                raise ValueError(f"{name} and the index differ in length")
            self.tables[name] = DiskTable(file[name], self.path)
            if f"events/present/{name}" in file:
                self._present[name] = file[f"events/present/{name}"][:]
        for name in _REQUIRED:
            if name not in self.tables:
                raise ValueError(f"{name} is missing")

    def __len__(self) -> int:
        return len(self.names)

    def close(self) -> None:
        self.tables.clear()
        self._file.close()

    @property
    def origin(self) -> dict[str, Any]:
        """The notes that say how its graphs were built or simulated, if we made them."""
        return {
            key: self.notes[key] for key in ("build", "simulation", "geometry") if key in self.notes
        }

    def describe(self, graph_id: int) -> str:
        return f"{self.path}: graph {self.names[graph_id]}"

    def forget(self, path: str) -> None:
        """Go on as if the file lacked this array."""
        self._present.pop(path, None)
        if self.tables.pop(path, None) and path in DIGESTED:
            self.digests = self.digests ^ np.uint64(zlib.crc32(path.encode()))

    def has(self, name: str) -> np.ndarray:
        """bool [graphs]: which have this dataset."""
        return self._present.get(name, np.full(len(self), name in self.tables))

    def holds(self, name: str, graph_id: int) -> bool:
        return bool(self._present[name][graph_id]) if name in self._present else name in self.tables

    def width(self, name: str) -> int:
        return self.tables[name].shape[1] if name in self.tables else 0

    def rows(self, name: str, graph_id: int) -> np.ndarray:
        start, stop = self.offsets[paths.kind_of(name)][graph_id : graph_id + 2]
        return widened(self.tables[name].read(int(start), int(stop)))

    def blocks(self, name: str, graph_id: int) -> Iterator[np.ndarray]:
        """The same rows, some megabytes at a time."""
        start, stop = self.offsets[paths.kind_of(name)][graph_id : graph_id + 2].tolist()
        stride = max(1, _BLOCK_BYTES // row_bytes(table := self.tables[name]))
        for at in range(start, stop, stride):
            yield widened(table.read(at, min(at + stride, stop)))

    def count(self, kind: str, graph_id: int) -> int:
        return int(self.offsets[kind][graph_id + 1] - self.offsets[kind][graph_id])

    def gather(self, name: str, graph_id: int, rows: np.ndarray) -> np.ndarray:
        """Some of a graph's rows, counted within it."""
        return widened(self.tables[name].gather(self.table_rows(name, graph_id, rows)))

    def table_rows(self, name: str, graph_id: int, rows: np.ndarray) -> np.ndarray:
        """The same rows, counted within the table."""
        kind = paths.kind_of(name)
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.count(kind, graph_id):
            raise InputError(
                f"{self.describe(graph_id)}: is damaged: an index points outside {name}"
            )
        return rows + self.offsets[kind][graph_id]

    def read(self, graph_id: int, columns: Collection[str] | None = None) -> EventGraph:
        """A graph with its edges in receiver order, and the columns at these paths, or all."""
        with about(self.describe(graph_id)):
            check_fits_memory(self.count("nodes", graph_id), self.count("edges", graph_id))
        named: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in paths.KINDS}
        for name in self.tables:
            column, wanted = paths.column_name(name), columns is None or name in columns
            if column and wanted and self.holds(name, graph_id):
                named[paths.kind_of(name)][column] = self.rows(name, graph_id)
        nodes, senders, receivers = (self.rows(name, graph_id) for name in _REQUIRED[:3])
        labels, edge_features = (
            self.rows(name, graph_id) if self.holds(name, graph_id) else None
            for name in (paths.LABELS, paths.EDGE_FEATURES)
        )
        try:
            return EventGraph(
                nodes,
                senders,
                receivers,
                labels,
                edge_features,
                self.names[graph_id],
                self.coordinates,
                *named.values(),
            )
        except InputError as error:
            raise InputError(f"{self.describe(graph_id)}: {error}") from None

    def in_input_order(self, graph_id: int, values: np.ndarray) -> np.ndarray:
        """Put values that are in stored edge order back into the input's order."""
        rows = self.rows(paths.INPUT_ROW, graph_id)
        rows, ordered, is_filled = (
            rows.astype(np.intp),
            np.empty_like(values),
            np.zeros(len(rows), bool),
        )
        with suppress(IndexError):
            ordered[rows], is_filled[rows] = values, True
        if not is_filled.all():
            raise InputError(f"{self.describe(graph_id)}: is damaged: {paths.INPUT_ROW} lacks rows")
        return ordered

    def __iter__(self) -> Iterator[EventGraph]:
        """Every graph exactly as it was written."""
        for graph_id in range(len(self)):
            graph = self.read(graph_id)
            yield graph.take_edges(self.in_input_order(graph_id, np.arange(graph.n_edges)))


class HeldStore(Store):
    """One graph that is in no file. Messages give `label` in place of a path."""

    def __init__(self, graph: Encoded, label: str, notes: dict[str, Any]) -> None:
        self.path, self.notes, self.names = Path(label), notes, [graph.name]
        self.coordinates = frame_from(graph.traits["coordinates"])
        self.digests = np.array([graph.digest], np.uint64)
        self.true_edges = np.array([np.sum(graph.arrays.get(paths.LABELS, 0))], np.int64)
        rows = {paths.kind_of(name): len(array) for name, array in graph.arrays.items()}
        self.offsets = {kind: np.array([0, rows.get(kind, 0)]) for kind in paths.KINDS}
        self.tables = {name: ArrayTable(array) for name, array in graph.arrays.items()}
        self._present = {}

    def close(self) -> None:
        self.tables.clear()


def _datasets(file: h5py.File) -> list[str]:
    names: list[str] = []
    for kind in paths.KINDS:
        if kind in file:
            file[kind].visit(lambda name, kind=kind: names.append(f"{kind}/{name}"))
    return [name for name in names if isinstance(file[name], h5py.Dataset)]
