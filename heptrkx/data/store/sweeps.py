"""Going round a table on disk, sector by sector, and serving every waiting request on the way."""

import ctypes
import functools
import logging
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heptrkx.data.rows import aligned
from heptrkx.data.store.tables import DiskTable
from heptrkx.system.compiler import call, optional_library

log = logging.getLogger(__name__)

_SOURCE = Path(__file__).parent.parent / "src/sweep.cc"
_READERS = 8  # threads, which mostly wait: a disk is fastest with several reads under way
_WINDOW, _PAGE = 1 << 21, 4096


class Order(NamedTuple):
    """It is complete once its sweep has served each sector, starting from any."""

    rows: np.ndarray  # int64, sorted
    found: np.ndarray  # their values, as stored. Only those served so far take memory.
    bounds: list[int]  # where each sector's rows start


def sweeping_library() -> ctypes.CDLL | None:
    return optional_library(_SOURCE, "reading ahead")


class Sweep:
    def __init__(self, table: DiskTable, sectors: int, is_direct: bool) -> None:
        """Direct reads go past the page cache, which a table that it cannot hold only churns."""
        assert table.region
        self._table, self._region = table, table.region
        self._bounds = [table.shape[0] * sector // sectors for sector in range(sectors + 1)]
        self._descriptor = _reopened(self._region.descriptor, is_direct)
        self.bytes_read = 0

    def close(self) -> None:
        os.close(self._descriptor)

    def order(self, rows: np.ndarray) -> Order:
        assert rows.dtype == np.int64 and rows.flags.c_contiguous
        found = np.empty((len(rows), *self._table.shape[1:]), self._table.dtype)
        return Order(rows, found, np.searchsorted(rows, self._bounds).tolist())

    def serve(self, sector: int, orders: list[Order]) -> None:
        size, library = self._region.row_bytes, sweeping_library()
        wanted = [
            (rows.ctypes.data + 8 * start, stop - start, found.ctypes.data + size * start)
            for rows, found, bounds in orders
            for start, stop in [bounds[sector : sector + 2]]
            if start < stop
        ]
        if not wanted:
            return
        assert library
        first, stop = self._bounds[sector : sector + 2]
        stretch = self._descriptor, self._region.offset, size, first, stop
        requests, buffers = np.array(wanted, np.int64), self._buffers
        with self._table.reading():
            given = *stretch, requests, len(requests), buffers, buffers.shape[1], _READERS
            if (result := call(library.sweep_rows, *given)) < 0:
                raise OSError(-result, os.strerror(-result))
        self.bytes_read += result

    @functools.cached_property
    def _buffers(self) -> np.ndarray:
        size = max(_WINDOW, (self._region.row_bytes // _PAGE + 3) * _PAGE)
        return aligned((_READERS, size), np.dtype(np.uint8), _PAGE)


def _reopened(descriptor: int, is_direct: bool) -> int:
    """The same file, even if its name is now another's."""
    if is_direct and hasattr(os, "O_DIRECT"):
        try:
            return os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY | os.O_DIRECT)
        except OSError as error:
            _say_once(f"the store is read through the page cache: {error.strerror} with O_DIRECT")
    return os.dup(descriptor)


@functools.cache
def _say_once(message: str) -> None:
    log.info("%s", message)
