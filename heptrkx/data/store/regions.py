"""Rows that lie end to end somewhere in an open file."""

import math
import mmap
import os

import numpy as np

from heptrkx.data.rows import copy_rows, empty_rows

_WINDOW = 32 << 20  # most bytes of the file that one gather has mapped in at a time
_SPARSE = (
    1 << 18
)  # bytes between wanted rows, from which reading past each costs more than it saves


class Region:
    """It raises OSError, for its owner to name the file."""

    def __init__(
        self, descriptor: int, offset: int, shape: tuple[int, ...], dtype: np.dtype | type
    ) -> None:
        self.descriptor, self.offset = descriptor, offset
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.row_bytes = self.dtype.itemsize * math.prod(shape[1:])
        self.stays_mapped = False  # whether the pages that a gather touches may stay resident
        self._mapped: tuple[mmap.mmap, np.ndarray] | None = None

    @property
    def end(self) -> int:
        return self.offset + self.shape[0] * self.row_bytes

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self.read_into(rows, start)
        return rows

    def read_into(self, rows: np.ndarray, start: int) -> None:
        left, at = rows.reshape(-1).view(np.uint8), self.offset + start * self.row_bytes
        while len(left):
            if not (count := os.preadv(self.descriptor, [left.data], at)):
                raise OSError("the file is truncated")
            left, at = left[count:], at + count

    def write(self, start: int, rows: np.ndarray) -> None:
        assert rows.shape[1:] == self.shape[1:] and start + len(rows) <= self.shape[0]
        left = np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8)
        at = self.offset + start * self.row_bytes
        while len(left):
            count = os.pwrite(self.descriptor, left.data, at)
            left, at = left[count:], at + count

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Widened. Window by window, letting go of each, so the file never becomes resident."""
        found = empty_rows(len(rows), self.shape[1:], self.dtype)
        if not len(rows):
            return found
        pages, array = self._mapped = self._mapped or self._map()
        if self.stays_mapped:
            copy_rows(array, rows, found, None)
            return found
        is_sparse = np.ptp(rows) * self.row_bytes > len(rows) * _SPARSE
        pages.madvise(mmap.MADV_RANDOM if is_sparse else mmap.MADV_NORMAL)
        for places in by_window(rows, self.row_bytes):
            copy_rows(array, rows if places is None else rows[places], found, places)
            pages.madvise(mmap.MADV_DONTNEED)
        return found

    def _map(self) -> tuple[mmap.mmap, np.ndarray]:
        skip = self.offset % mmap.ALLOCATIONGRANULARITY
        start = self.offset - skip
        try:
            pages = mmap.mmap(
                self.descriptor, self.end - start, access=mmap.ACCESS_READ, offset=start
            )
        except ValueError as error:
            raise OSError(str(error)) from None
        return pages, np.ndarray(self.shape, self.dtype, pages, skip)


def by_window(rows: np.ndarray, row_bytes: int) -> list[np.ndarray] | list[None]:
    """The places of the rows that lie in each window of a file. None stands for all."""
    windows = rows // max(1, _WINDOW // row_bytes)
    if (first := windows.min()) == (last := windows.max()):
        return [None]
    # NumPy sorts small integers by radix.
    order = np.argsort((windows - first).astype(np.min_scalar_type(last - first)), kind="stable")
    return np.split(order, np.flatnonzero(np.diff(windows[order])) + 1)
