"""A stable sort of edges by one of their ends, from file to file, in bounded memory.

One pass counts the edges of each range of nodes, which gives every range its place in the output.
A second deals the edges to those places. Each range is then small enough for NumPy to sort. The
input is only read, so a sort that is interrupted can start again.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from heptrkx.data.store.regions import Region

_BIN_BITS = 16  # nodes are counted in at most 2**16 bins


class Column(Protocol):
    def read(self, start: int, stop: int) -> np.ndarray: ...


class RowNumbers(NamedTuple):
    """A column that holds the number of each row."""

    dtype: np.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop, dtype=self.dtype)


class _Run(NamedTuple):
    """The rows [start, stop) of the output, whose keys are in [low, high)."""

    start: int
    stop: int
    low: int
    high: int


class EdgeSort(NamedTuple):
    targets: Sequence[Region]  # the first is the key: the node at one end
    ranges: Region  # [N, 2] gets each node's first row and its number of rows
    capacity: int  # most rows in memory at a time
    scratch: Path  # a folder
    advance: Callable[[int], object]  # is told of rows as they are dealt, and as they are finished

    def run(self, sources: Sequence[Column]) -> None:
        """`sources` has a column for each target."""
        self._sort(sources, _Run(0, self.targets[0].shape[0], 0, self.ranges.shape[0]))

    def _sort(self, sources: Sequence[Column], whole: _Run) -> None:
        """Row 0 of the sources stands for `whole.start`."""
        shift = max(0, (whole.high - whole.low - 1).bit_length() - _BIN_BITS)
        counts = np.zeros(((whole.high - whole.low - 1) >> shift) + 1, np.int64)
        for block in self._blocks(whole):
            counts += np.bincount((sources[0].read(*block) - whole.low) >> shift, None, len(counts))
        firsts = _first_bins(counts, self.capacity, max(1, self.capacity >> shift))
        starts = whole.start + np.append(0, np.cumsum(counts))[firsts]
        lows = np.minimum(whole.low + (firsts << shift), whole.high)
        run_of_bin = np.repeat(np.arange(len(firsts) - 1, dtype=np.uint16), np.diff(firsts))
        filled = starts[:-1].copy()
        for block in self._blocks(whole):
            runs = run_of_bin.take((sources[0].read(*block) - whole.low) >> shift)
            self._deal(sources, block, runs, filled)
            if whole.high - whole.low == self.ranges.shape[0]:
                self.advance(len(runs))
        for rows, keys in zip(
            *(itertools.pairwise(x.tolist()) for x in (starts, lows)), strict=True
        ):
            self._finish(_Run(*rows, *keys))

    def _blocks(self, run: _Run) -> Iterator[tuple[int, int]]:
        count = run.stop - run.start
        return ((at, min(at + self.capacity, count)) for at in range(0, count, self.capacity))

    def _deal(
        self,
        sources: Sequence[Column],
        block: tuple[int, int],
        runs: np.ndarray,
        filled: np.ndarray,
    ) -> None:
        order, counts = stable_order(runs), np.bincount(runs, minlength=len(filled))
        ends = np.cumsum(counts)
        for source, target in zip(sources, self.targets, strict=True):
            values = source.read(*block).take(order, axis=0)
            for run in np.flatnonzero(counts).tolist():
                target.write(int(filled[run]), values[ends[run] - counts[run] : ends[run]])
        filled += counts

    def _finish(self, run: _Run) -> None:
        count = run.stop - run.start
        if run.high - run.low == 1:  # one node's edges are in order already
            counts = np.array([count])
        elif count > self.capacity:
            return self._sort_again(run)
        else:
            keys = self.targets[0].read(run.start, run.stop) - run.low
            order, counts = stable_order(keys), np.bincount(keys, minlength=run.high - run.low)
            for target in self.targets:
                target.write(run.start, target.read(run.start, run.stop).take(order, axis=0))
        self.ranges.write(run.low, np.stack([run.start + np.cumsum(counts) - counts, counts], 1))
        self.advance(count)

    def _sort_again(self, run: _Run) -> None:
        """Sort a bin that holds a hub, from a copy and in finer bins."""
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            copies: list[Region] = []
            for target in self.targets:
                shape = (run.stop - run.start, *target.shape[1:])
                copies.append(
                    Region(file.fileno(), copies[-1].end if copies else 0, shape, target.dtype)
                )
                for start, stop in self._blocks(run):
                    copies[-1].write(start, target.read(run.start + start, run.start + stop))
            self._sort(copies, run)


def _first_bins(counts: np.ndarray, most_rows: int, most_bins: int) -> np.ndarray:
    """Return where each run of bins starts, and then their number. A lone bin may be overfull."""
    before, firsts = np.append(0, np.cumsum(counts)), [0]
    while (first := firsts[-1]) < len(counts):
        fitting = int(np.searchsorted(before, before[first] + most_rows, side="right")) - 1
        firsts.append(max(first + 1, min(fitting, first + most_bins)))
    return np.array(firsts)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """Do a stable argsort through NumPy's plain sort, which is vectorised and far faster."""
    bits = max(1, (len(keys) - 1).bit_length())
    if (width := bits + int(keys.max(initial=0)).bit_length()) > 63:
        return np.argsort(keys, kind="stable")
    packed: Any = keys.astype(np.uint32 if width <= 32 else np.int64)
    packed <<= bits
    packed |= np.arange(len(keys), dtype=packed.dtype)
    packed.sort()
    packed &= (1 << bits) - 1
    return packed.astype(np.intp, copy=False)
