"""Row-addressable arrays: what the store reads through, wherever the rows are held."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np

from heptrkx.data.rows import empty_rows, take, widened
from heptrkx.data.store.regions import Region, by_window
from heptrkx.errors import InputError


class Table(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        """A run of rows."""

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """These rows, in this order. float16 may come as float32."""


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
        return take(self._array, rows)


class ConvertedTable:
    """Another table's rows, widened and passed through `convert`, which keeps their type."""

    def __init__(self, source: Table, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        self._source, self._convert = source, convert
        self.dtype: np.dtype = (none := self.read(0, 0)).dtype
        self.shape: tuple[int, ...] = (source.shape[0], *none.shape[1:])

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._convert(widened(self._source.read(start, stop)))

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return self._convert(widened(self._source.gather(rows)))


class DiskTable:
    """Rows that stay in the file.

    Contiguous datasets, which are all that we write, are read past h5py and its global lock.
    """

    def __init__(self, dataset: h5py.Dataset, path: Path) -> None:
        self._dataset, self._path = dataset, path
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype = dataset.dtype
        self._descriptor: int = dataset.file.id.get_vfd_handle()
        self._stamp = self._stamp_now()
        self.region: Region | None = None  # it has none if it was repacked in chunks
        if (offset := dataset.id.get_offset()) is not None:
            self.region = Region(self._descriptor, offset, self.shape, self.dtype)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self.read_into(rows, start)
        return rows

    def read_into(self, rows: np.ndarray, start: int) -> None:
        with self.reading():
            if self.region:
                self.region.read_into(rows, start)
            else:
                rows[:] = self._dataset[start : start + len(rows)]

    def gather(self, rows: np.ndarray) -> np.ndarray:
        if self.region:
            self._check_unchanged()  # first: a page past a shortened file's end is a bus error
            with self.reading("; try data.store=memory"):
                return self.region.gather(rows)
        found = empty_rows(len(rows), self.shape[1:], self.dtype)
        for places in by_window(rows, row_bytes(self)) if len(rows) else ():
            which = slice(None) if places is None else places
            low, high = int(rows[which].min()), int(rows[which].max())
            found[which] = self.read(low, high + 1)[rows[which] - low]
        return found

    @contextmanager
    def reading(self, remedy: str = "") -> Iterator[None]:
        """Around any reading of its region, to name what goes wrong."""
        try:
            yield
        except OSError as error:
            name = self._dataset.name
            raise InputError(f"{self._path}: cannot read {name}: {error}{remedy}") from None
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
