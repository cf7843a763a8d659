"""Keeping a bounded sample of the rows of a table that grows event by event."""

import numpy as np

_MOST_ROWS = 200_000


class RowSample:
    """It is chosen by the rows' values, and so is the same in any order and on any ranks."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self._count = 0

    def __bool__(self) -> bool:
        return self._count > 0

    def add(self, rows: np.ndarray) -> None:
        self._parts.append(rows)
        self._count += len(rows)
        if self._count > 2 * _MOST_ROWS:
            self._parts, self._count = [self.rows()], _MOST_ROWS

    def merge(self, other: "RowSample") -> None:
        for rows in other._parts:
            self.add(rows)

    def rows(self) -> np.ndarray:
        rows = np.vstack(self._parts)
        mixed = np.nan_to_num(rows) * 1e4 * np.sqrt(np.arange(rows.shape[1]) + np.pi)
        return rows[np.argsort(mixed.sum(axis=1) % 1)[:_MOST_ROWS]]
