"""Writing a store of one graph that need not fit in memory, in steps that survive a kill.

The file is laid out whole at the start, in a folder beside the store. The steps then write rows
straight into it, so HDF5's own records are never left half written.
"""

import hashlib
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import h5py
import numpy as np

from heptrkx.data.formats.budget import PROCESS_BYTES
from heptrkx.data.store import paths
from heptrkx.data.store.encoding import DIGESTED, as_float16, check_not_tiny
from heptrkx.data.store.regions import Region
from heptrkx.data.store.writer import write_index
from heptrkx.errors import InputError, cause_of
from heptrkx.large_graphs.disk_sort import Column, EdgeSort, RowNumbers
from heptrkx.system.cache import digest
from heptrkx.system.locks import LEASE, exclusive
from heptrkx.system.progress import progress
from heptrkx.system.stop_requests import stop_if_requested

log = logging.getLogger(__name__)

_INT32_EDGES = 2**31 - 1  # with more, rows of edges are numbered in int64

_SORTING_BYTES = 64  # for each edge in memory, beside its features
_FEWEST_SORTED, _USUAL_SORTED = 1 << 18, 1 << 21  # edges in memory
_DEALT = 4096  # edges that a write should have, when they are dealt out
_BLOCK_BYTES = 1 << 23
_UNSORTED = (paths.RECEIVERS, paths.SENDERS, paths.EDGE_FEATURES)  # the key to sort by is first
_OF_NODES = (paths.NODE_FEATURES, paths.NODE_LABEL, paths.NODE_SPLIT)


class Sizes(NamedTuple):
    nodes: int
    edges: int
    node_features: int
    edge_features: int


class LargeGraph(Protocol):
    """Blocks of rows, which it has checked and counted."""

    @property
    def name(self) -> str: ...

    @property
    def sizes(self) -> Sizes: ...

    @property
    def has_splits(self) -> bool: ...

    def node_features(self) -> Iterator[np.ndarray]: ...

    def labels(self) -> Iterator[np.ndarray]: ...

    def splits(self) -> np.ndarray:
        """int8 [N]."""

    def ends(self) -> Iterator[np.ndarray]:
        """[edges, 2] senders and receivers."""

    def edge_features(self) -> Iterator[np.ndarray]: ...


def write_large_store(
    graph: LargeGraph, path: Path, stamp: Any, notes: Mapping[str, Any], budget: int, float16: bool
) -> None:
    """`stamp` stands for the input. Only a job with the same one resumes another's work."""
    capacity, folder = _capacity(graph.sizes, budget), path.with_name(f".{path.name}.parts")
    try:
        with exclusive(folder, str(path)), ExitStack() as stack:
            work = folder / digest([stamp, float16])
            for other in set(folder.iterdir()) - {work, folder / LEASE}:
                shutil.rmtree(other) if other.is_dir() else other.unlink()
            work.mkdir(exist_ok=True)
            try:
                _Job(graph, work, capacity, float16, stack).run(notes).replace(path)
            except InputError:  # a corrected input starts afresh
                shutil.rmtree(folder, ignore_errors=True)
                raise
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write the store: {cause_of(error)}") from None


def _capacity(sizes: Sizes, budget: int) -> int:
    """Choose how many edges to sort at a time. More than is needed would miss the CPU's cache."""
    fixed, each = PROCESS_BYTES + sizes.nodes, _SORTING_BYTES + 8 * sizes.edge_features
    if (least := fixed + _FEWEST_SORTED * each) > budget:
        raise InputError(
            f"converting a graph of {sizes.nodes:,} nodes needs a memory budget of "
            f"{math.ceil(least / 1e6)}MB, and it is {budget / 1e6:,.0f} MB"
        )
    return min((budget - fixed) // each, max(_USUAL_SORTED, math.isqrt(sizes.edges * _DEALT)))


def _bytes(regions: Iterable[Region]) -> int:
    return sum(region.end - region.offset for region in regions)


class _Job:
    def __init__(
        self, graph: LargeGraph, work: Path, capacity: int, float16: bool, stack: ExitStack
    ) -> None:
        self._graph, self._work, self._capacity, self._stack = graph, work, capacity, stack
        self._store, self._unsorted_file = work / "store.h5", work / "edges"
        self._features = np.float16 if float16 else np.float32
        self._descriptors: list[int] = []
        self._arrays: dict[str, Region] = {}  # of the store
        self._unsorted: dict[str, Region] = {}  # the edges in the input's order

    def run(self, notes: Mapping[str, Any]) -> Path:
        """Run the steps that are left, and return the path of the finished store."""
        steps: dict[str, Callable[[], None]] = {
            "reading edges": self._read_edges,
            "reading nodes": self._read_nodes,
            "sorting by receiver": self._sort_by_receiver,
            "sorting by sender": self._sort_by_sender,
            "taking the digest": self._take_digest,
        }
        todo = [name for name in steps if not (self._work / name).exists()]
        if len(todo) == len(steps) or not self._store.exists():
            todo = list(steps)
            self._lay_out(notes)
        else:
            log.info("resuming: %d of %d steps are done", len(steps) - len(todo), len(steps))
            self._check_room_for_the_rest()
        self._open()
        for name in todo:
            with progress(None, name, "B", unit_scale=True) as self._bar:
                steps[name]()
            for descriptor in self._descriptors:
                os.fsync(descriptor)
            (self._work / name).touch()
            stop_if_requested(has_saved=True)
        return self._store

    def _layout(self) -> dict[str, tuple[tuple[int, ...], type]]:
        nodes, edges, node_features, edge_features = self._graph.sizes
        row = np.int32 if edges <= _INT32_EDGES else np.int64
        layout: dict[str, tuple[tuple[int, ...], type]] = {
            paths.NODE_FEATURES: ((nodes, node_features), self._features),
            paths.NODE_LABEL: ((nodes,), np.int64),
            paths.INCOMING: ((nodes, 2), row),
            paths.OUTGOING: ((nodes, 2), row),
            paths.SENDERS: ((edges,), np.int32),
            paths.RECEIVERS: ((edges,), np.int32),
            paths.RECEIVERS_BY_SENDER: ((edges,), np.int32),
            paths.INPUT_ROW: ((edges,), row),
            paths.BY_SENDER: ((edges,), row),
        }
        if self._graph.has_splits:
            layout[paths.NODE_SPLIT] = (nodes,), np.int64
        if edge_features:
            layout[paths.EDGE_FEATURES] = (edges, edge_features), self._features
        return layout

    def _room(self) -> tuple[int, int]:
        """Return the bytes of disk that the whole job needs, and how many of them it gives back."""
        size = {
            name: math.prod(shape) * np.dtype(kind).itemsize
            for name, (shape, kind) in self._layout().items()
        }
        scratch = sum(size.get(name, 0) for name in _UNSORTED)
        return sum(size.values()) + scratch, scratch

    def _check_room_for_the_rest(self) -> None:
        """Check that the sparse files can be filled. An OSError keeps the finished steps."""
        taken = sum(512 * path.stat().st_blocks for path in self._work.iterdir())
        if (needed := self._room()[0] - taken) > (free := shutil.disk_usage(self._work).free):
            raise OSError(
                f"the disk has {free / 1e9:,.1f} GB free, but the remaining steps need "
                f"{needed / 1e9:,.1f} GB. Make room, and the same command goes on."
            )

    def _lay_out(self, notes: Mapping[str, Any]) -> None:
        for earlier in self._work.iterdir():
            earlier.unlink()
        layout, sizes = self._layout(), self._graph.sizes
        needed, scratch = self._room()
        if needed > (free := shutil.disk_usage(self._work).free):
            thrift = "" if self._features is np.float16 else ", or store features with --float16"
            raise InputError(
                f"{self._work.parent.parent}: has {free / 1e9:,.1f} GB free, but converting needs "
                f"{needed / 1e9:,.1f} GB, of which {scratch / 1e9:,.1f} are given back. Write to "
                f"another disk{thrift}."
            )
        with h5py.File(
            self._store, "w", locking=False, alignment_interval=4096, alignment_threshold=4096
        ) as file:
            for name, (shape, kind) in layout.items():
                creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
                file.create_dataset(name, shape, kind, dcpl=creation, fill_time="never")
            offsets = {"nodes": [0, sizes.nodes], "edges": [0, sizes.edges], "particles": [0, 0]}
            write_index(file, [self._graph.name], [0], [0], offsets, None, notes)

    def _open(self) -> None:
        for path in (self._store, self._unsorted_file):
            self._descriptors.append(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
            self._stack.callback(os.close, self._descriptors[-1])
        with h5py.File(self._store, "r", locking=False) as file:
            for name in (*self._layout(), paths.DIGESTS):
                offset, own = file[name].id.get_offset() or 0, file[name]
                self._arrays[name] = Region(self._descriptors[0], offset, own.shape, own.dtype)
        offset = 0
        for name in filter(self._arrays.__contains__, _UNSORTED):
            like = self._arrays[name]
            self._unsorted[name] = Region(self._descriptors[1], offset, like.shape, like.dtype)
            offset = self._unsorted[name].end

    def _read_edges(self) -> None:
        start, self._bar.total = 0, _bytes(self._unsorted.values())
        for block in self._graph.ends():
            self._unsorted[paths.SENDERS].write(start, block[:, 0])
            self._unsorted[paths.RECEIVERS].write(start, block[:, 1])
            start += len(block)
            self._bar.update(8 * len(block))
        if target := self._unsorted.get(paths.EDGE_FEATURES):
            self._fill(target, self._graph.edge_features(), "edge features")

    def _read_nodes(self) -> None:
        graph, arrays = self._graph, self._arrays
        self._bar.total = _bytes(arrays[name] for name in _OF_NODES if name in arrays)
        if graph.has_splits:
            splits = graph.splits()
            blocks = np.array_split(splits, len(splits) * 8 // _BLOCK_BYTES + 1)
            self._fill(arrays[paths.NODE_SPLIT], blocks, "splits")
        self._fill(arrays[paths.NODE_LABEL], graph.labels(), "labels")
        self._fill(arrays[paths.NODE_FEATURES], graph.node_features(), "node features")

    def _fill(self, target: Region, blocks: Iterable[np.ndarray], what: str) -> None:
        start, largest, what = 0, np.zeros(1), f"{self._graph.name}: {what}"
        for block in blocks:
            if target.dtype == np.float16:
                largest = np.maximum(largest, np.abs(block).max(axis=0, initial=0))
                block = as_float16(block, what)
            target.write(start, block)
            start += len(block)
            self._bar.update(len(block) * target.row_bytes)
        check_not_tiny(largest, start, what)

    def _sort_by_receiver(self) -> None:
        rows = RowNumbers(self._arrays[paths.INPUT_ROW].dtype)
        columns: dict[str, Column] = {**self._unsorted, paths.INPUT_ROW: rows}
        self._sort([self._arrays[name] for name in columns], list(columns.values()), paths.INCOMING)

    def _sort_by_sender(self) -> None:
        """Sort by sender. The senders are not kept, so they go where the unsorted edges were."""
        arrays = self._arrays
        rows = RowNumbers(arrays[paths.BY_SENDER].dtype)
        kept = arrays[paths.RECEIVERS_BY_SENDER], arrays[paths.BY_SENDER]
        sources: list[Column] = [arrays[paths.SENDERS], arrays[paths.RECEIVERS], rows]
        self._sort([self._unsorted[paths.SENDERS], *kept], sources, paths.OUTGOING)

    def _sort(self, targets: list[Region], sources: list[Column], ranges: str) -> None:
        self._bar.total, size = 2 * _bytes(targets), sum(target.row_bytes for target in targets)

        def advance(rows: int) -> None:
            self._bar.update(rows * size)

        EdgeSort(targets, self._arrays[ranges], self._capacity, self._work, advance).run(sources)

    def _take_digest(self) -> None:
        """Store the digest that `encode` would, so a run knows its data however it came."""
        found = hashlib.blake2b(digest_size=8)
        arrays = {name: self._arrays[name] for name in DIGESTED if name in self._arrays}
        self._bar.total = _bytes(arrays.values())
        for name, array in arrays.items():
            found.update(name.encode())
            stride = max(1, _BLOCK_BYTES // array.row_bytes)
            for start in range(0, array.shape[0], stride):
                block = array.read(start, min(start + stride, array.shape[0]))
                found.update(block.data)
                self._bar.update(block.nbytes)
        self._arrays[paths.DIGESTS].write(0, np.frombuffer(found.digest(), "<u8"))
