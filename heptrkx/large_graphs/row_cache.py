"""The rows of a table that are asked for most, kept in memory as they are stored."""

import numpy as np

from heptrkx.data.rows import copy_rows
from heptrkx.data.store.tables import Table, row_bytes

_LEAST_ASKS = 2  # for a row to be kept
_INSTALMENTS = 16  # in which it fills, each time with the best rows of one request


class RowCache:
    """A row that is kept stays, since a graph's hubs do not change."""

    def __init__(self, table: Table, size: int) -> None:
        """`size` is in bytes, and includes four for each row of the table."""
        capacity = min(table.shape[0], max(0, size - 4 * table.shape[0]) // row_bytes(table))
        self.values = np.empty((capacity, *table.shape[1:]), table.dtype)
        # A kept row's slot plus one, or minus the times that another was asked for.
        self._state = np.zeros(table.shape[0] if capacity else 0, np.int32)
        self._used = 0

    def slots(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's place in `values`, or a negative number if it is not held."""
        slots = self._state.take(rows) - 1
        if self._used < len(self.values):
            self._state[rows] = np.where(slots < 0, slots, slots + 1)
        return slots

    def offer(self, rows: np.ndarray, values: np.ndarray) -> None:
        most = min(len(self.values) - self._used, len(self.values) // _INSTALMENTS + 1)
        if not most:
            return
        state = self._state.take(rows)
        chosen = np.flatnonzero(state <= -_LEAST_ASKS)
        if len(chosen) > most:
            chosen = chosen[np.argpartition(state[chosen], most)[:most]]
        start, self._used = self._used, self._used + len(chosen)
        copy_rows(values, chosen, self.values[start : self._used], None)
        self._state[rows[chosen]] = np.arange(start, self._used) + 1
