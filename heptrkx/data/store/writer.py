"""Writing the HDF5 store that docs/data.md describes, one graph in memory at a time."""

import dataclasses
import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from heptrkx.data.store import paths
from heptrkx.data.store.encoding import Encoded
from heptrkx.data.store.reader import FORMAT
from heptrkx.errors import InputError, cause_of
from heptrkx.system.atomic import replacing
from heptrkx.system.stop_requests import stop_if_requested

_COPY_BYTES = 1 << 24


def write_store(
    graphs: Iterable[Encoded], path: Path, notes: Mapping[str, Any] | None = None
) -> None:
    """Write `graphs` to `path`, which appears whole or not at all.

    Arrays go to unnamed files first, because a contiguous HDF5 dataset needs its length up front.
    `notes` says how the graphs were made.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            contents = _Contents(stack, path.parent)
            for graph in graphs:
                stop_if_requested()
                contents.add(graph)
            if contents.first is None:
                raise InputError(f"{path}: there are no graphs to write")
            with replacing(path) as partial, h5py.File(partial, "w", locking=False) as file:
                contents.write(file, notes or {})
    except OSError as error:
        cause = cause_of(error)
        raise InputError(f"{path}: cannot write the store: {cause}") from None


def write_index(
    file: h5py.File,
    names: Sequence[str],
    digests: Sequence[int],
    true_edges: Sequence[int],
    offsets: Mapping[str, Sequence[int]],
    coordinates: Mapping[str, Any] | None,
    notes: Mapping[str, Any],
) -> None:
    """All but the rows, once their datasets exist. The version is the oldest that holds them."""
    newer = dict.fromkeys((paths.NODE_FEATURES, paths.EDGE_FEATURES), np.float16)
    is_new = any(name in file and file[name].dtype == dtype for name, dtype in newer.items())
    file.attrs["format"] = FORMAT
    file.attrs["version"] = 2 if is_new or file[paths.INPUT_ROW].dtype == np.int64 else 1
    file.attrs["coordinates"] = json.dumps(coordinates)
    file.attrs["notes"] = json.dumps(dict(notes))
    file["events/name"] = np.array([name.encode(errors="replace") for name in names])
    file[paths.DIGESTS] = np.array(digests, np.uint64)
    file["events/true_edges"] = np.array(true_edges, np.int64)
    for kind, starts in offsets.items():
        file[f"events/offsets/{kind}"] = np.array(starts, np.int64)


def check_output(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name the store's file, such as events.h5")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: exists already; give --overwrite to replace it")


@dataclasses.dataclass
class _Spool:
    """One array's rows so far. Rows of graphs that lack the array stay holes, which read as 0."""

    file: IO[bytes]
    dtype: np.dtype
    row_shape: tuple[int, ...]
    present: list[int] = dataclasses.field(default_factory=list)

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * int(np.prod(self.row_shape))

    def copy_to(self, file: h5py.File, name: str, rows: int) -> None:
        dataset = file.create_dataset(name, (rows, *self.row_shape), self.dtype)
        self.file.truncate(rows * self.row_bytes)
        self.file.seek(0)
        stride = max(1, _COPY_BYTES // self.row_bytes)
        for start in range(0, rows, stride):
            block = np.frombuffer(self.file.read(stride * self.row_bytes), self.dtype)
            dataset[start : start + stride] = block.reshape(-1, *self.row_shape)


class _Contents:
    def __init__(self, stack: ExitStack, scratch: Path) -> None:
        self._stack, self._scratch = stack, scratch
        self.first: Encoded | None = None
        self._spools: dict[str, _Spool] = {}
        self._offsets: dict[str, list[int]] = {"nodes": [0], "edges": [0], "particles": [0]}
        self._names: list[str] = []
        self._digests: list[int] = []
        self._true_edges: list[int] = []

    def add(self, graph: Encoded) -> None:
        self.first = self.first or graph._replace(arrays={})
        if problem := graph.difference(self.first):
            raise InputError(problem)
        rows = dict.fromkeys(self._offsets, 0)
        for name, array in graph.arrays.items():
            self._append(name, array, graph.name)
            rows[paths.kind_of(name)] = len(array)
        for kind, offsets in self._offsets.items():
            offsets.append(offsets[-1] + rows[kind])
        self._names.append(graph.name)
        self._digests.append(graph.digest)
        self._true_edges.append(int(np.sum(graph.arrays.get(paths.LABELS, 0))))

    def _append(self, name: str, array: np.ndarray, graph: str) -> None:
        if name not in self._spools:
            file = self._stack.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
            self._spools[name] = _Spool(file, array.dtype, array.shape[1:])
        spool = self._spools[name]
        with np.errstate(invalid="ignore"):
            stored = array.astype(spool.dtype, copy=False)
            exact = stored is array or (
                np.array_equal(stored, array) and np.array_equal(stored.astype(array.dtype), array)
            )
        if not exact:
            raise InputError(
                f"{graph}: {name} is {array.dtype}, and its values would change as "
                f"{spool.dtype}, which earlier graphs have"
            )
        spool.file.seek(self._offsets[paths.kind_of(name)][-1] * spool.row_bytes)
        spool.file.write(stored.tobytes())
        spool.present.append(len(self._names))

    def write(self, file: h5py.File, notes: Mapping[str, Any]) -> None:
        assert self.first is not None
        for name, spool in self._spools.items():
            spool.copy_to(file, name, self._offsets[paths.kind_of(name)][-1])
            spool.file.close()  # frees its disk space before the next is copied
            if len(spool.present) < len(self._names):
                file[f"events/present/{name}"] = np.isin(np.arange(len(self._names)), spool.present)
        index = self._names, self._digests, self._true_edges, self._offsets
        write_index(file, *index, self.first.traits["coordinates"], notes)
