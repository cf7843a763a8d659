"""Row-addressable arrays: what the store reads through, wherever the rows are held."""

import math
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np

from heptrkx.errors import InputError

_WINDOW = 32 << 20  # most bytes of the file that one gather has mapped in at a time


class Table(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        """A run of rows."""

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """These rows, in this order."""


def row_bytes(table: Table) -> int:
    return table.dtype.itemsize * math.prod(table.shape[1:])


def table_bytes(table: Table) -> int:
    return table.shape[0] * row_bytes(table)


class ArrayTable:
    """Rows in memory, private or shared. A run of them is a view, not a copy."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array.view()
        self._array.flags.writeable = False
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype = array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._array[start:stop]

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return self._array.take(rows, axis=0)


class ConvertedTable:
    """Another table's rows, each passed through `convert`, which keeps their type."""

    def __init__(self, source: Table, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        self._source, self._convert = source, convert
        self.dtype = source.dtype
        self.shape: tuple[int, ...] = (source.shape[0], *self.read(0, 0).shape[1:])

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._convert(self._source.read(start, stop))

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return self._convert(self._source.gather(rows))


class DiskTable:
    """Rows that stay in the file.

    Contiguous datasets, which are all that we write, are read past h5py and its global lock.
    """

    def __init__(self, dataset: h5py.Dataset, path: Path) -> None:
        self._dataset, self._path = dataset, path
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype = dataset.dtype
        self._offset: int | None = dataset.id.get_offset()  # None if it was repacked in chunks
        self._descriptor: int = dataset.file.id.get_vfd_handle()
        self._stamp = self._stamp_now()
        self._mapped: tuple[mmap.mmap, np.ndarray] | None = None

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self.read_into(rows, start)
        return rows

    def read_into(self, rows: np.ndarray, start: int) -> None:
        try:
            self._fill(rows, start)
        finally:
            self._check_unchanged()

    def _stamp_now(self) -> tuple[int, int]:
        found = os.fstat(self._descriptor)
        return found.st_size, found.st_mtime_ns

    def _check_unchanged(self) -> None:
        """A file that is replaced under its name stays as it was for us, but not one written to."""
        if self._stamp_now() != self._stamp:
            raise InputError(
                f"{self._path}: the file changed while it was being read. Run the command again "
                "once nothing writes to it."
            )

    def _fill(self, rows: np.ndarray, start: int) -> None:
        try:
            if self._offset is None:
                rows[:] = self._dataset[start : start + len(rows)]
                return
            left, at = rows.reshape(-1).view(np.uint8), self._offset + start * row_bytes(self)
            while len(left):
                if not (count := os.preadv(self._descriptor, [left.data], at)):
                    raise OSError("the file is truncated")
                left, at = left[count:], at + count
        except OSError as error:
            raise InputError(f"{self._path}: cannot read {self._dataset.name}: {error}") from None

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Window by window, letting go of each, so that the file never becomes resident."""
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        if not len(rows):
            return found
        windows = rows // max(1, _WINDOW // row_bytes(self))
        if (first := windows.min()) == (last := windows.max()):
            return self._from_window(rows)
        # NumPy sorts small integers by radix.
        order = np.argsort(
            (windows - first).astype(np.min_scalar_type(last - first)), kind="stable"
        )
        for places in np.split(order, np.flatnonzero(np.diff(windows[order])) + 1):
            found[places] = self._from_window(rows[places])
        return found

    def _from_window(self, rows: np.ndarray) -> np.ndarray:
        if self._offset is None:
            return self.read(low := int(rows.min()), int(rows.max()) + 1)[rows - low]
        self._check_unchanged()  # first, since a page past a shortened file's end is a bus error
        if self._mapped is None:
            skip = self._offset % mmap.ALLOCATIONGRANULARITY
            try:
                pages = mmap.mmap(
                    self._descriptor,
                    skip + table_bytes(self),
                    access=mmap.ACCESS_READ,
                    offset=self._offset - skip,
                )
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{self._path}: cannot map {self._dataset.name} ({error}); "
                    "try data.store=memory"
                ) from None
            # As opaque rows: HDF5 does not align datasets, and `take` would copy one that is not.
            self._mapped = pages, np.frombuffer(pages, f"V{row_bytes(self)}", offset=skip)
        pages, opaque = self._mapped
        found = opaque.take(rows).view(self.dtype).reshape(len(rows), *self.shape[1:])
        pages.madvise(mmap.MADV_DONTNEED)
        return found
