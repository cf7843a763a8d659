"""Reading a table on disk round and round, a block at a time, for all requests that wait."""

import functools
import logging
import os
from typing import NamedTuple

import numpy as np

from heptrkx.data.rows import aligned
from heptrkx.data.store.tables import DiskTable
from heptrkx.system import native

log = logging.getLogger(__name__)

_READERS = 8  # threads, which mostly wait: a disk is fastest with several reads under way
_WINDOW, _PAGE = 1 << 21, 4096


class Order(NamedTuple):
    """A request for rows, which is complete once every block has been read, starting from any."""

    rows: np.ndarray  # int64, sorted
    found: np.ndarray  # their values, as stored. Only those served so far take memory.
    bounds: list[int]  # where each block's rows start


class Sweep:
    def __init__(self, table: DiskTable, blocks: int, is_direct: bool) -> None:
        """Direct reads go past the page cache, which a table that it cannot hold only churns."""
        assert table.region
        self._table, self._region = table, table.region
        self._bounds = [table.shape[0] * block // blocks for block in range(blocks + 1)]
        self._descriptor = _reopened(self._region.descriptor, is_direct)
        self.bytes_read = 0

    def close(self) -> None:
        os.close(self._descriptor)

    def order(self, rows: np.ndarray) -> Order:
        assert rows.dtype == np.int64 and rows.flags.c_contiguous
        found = np.empty((len(rows), *self._table.shape[1:]), self._table.dtype)
        return Order(rows, found, np.searchsorted(rows, self._bounds).tolist())

    def serve(self, block: int, orders: list[Order]) -> None:
        size = self._region.row_bytes
        wanted = [
            (rows.ctypes.data + 8 * start, stop - start, found.ctypes.data + size * start)
            for rows, found, bounds in orders
            for start, stop in [bounds[block : block + 2]]
            if start < stop
        ]
        if not wanted:
            return
        first, stop = self._bounds[block : block + 2]
        stretch = self._descriptor, self._region.offset, size, first, stop
        requests, buffers = np.array(wanted, np.int64), self._buffers
        with self._table.reading():
            given = *stretch, requests, len(requests), buffers, buffers.shape[1], _READERS
            if (result := native.call("sweep_rows", *given)) < 0:
                raise OSError(-result, os.strerror(-result))
        self.bytes_read += result

    @functools.cached_property
    def _buffers(self) -> np.ndarray:
        size = max(_WINDOW, (self._region.row_bytes // _PAGE + 3) * _PAGE)
        return aligned((_READERS, size), np.dtype(np.uint8), _PAGE)


def _reopened(descriptor: int, is_direct: bool) -> int:
    """Open the same file again, even if another has taken its name."""
    if is_direct and hasattr(os, "O_DIRECT"):
        try:
            return os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY | os.O_DIRECT)
        except OSError as error:
            _say_once(f"the store is read through the page cache: {error.strerror} with O_DIRECT")
    return os.dup(descriptor)


@functools.cache
def _say_once(message: str) -> None:
    log.info("%s", message)
