"""The sums of all the messages to a block of nodes, gathered in instalments."""

import numpy as np

from heptrkx.data.rows import threads
from heptrkx.system import native


class MessageSums:
    def __init__(self, nodes: int, heads: int, width: int, receiving: np.ndarray | None) -> None:
        """`receiving` is float32 [nodes, heads], for a model that attends."""
        self._sums, self._receiving = np.zeros((heads, nodes, width), np.float32), receiving
        self._top = np.full((nodes, heads), -np.inf, np.float32)
        self._total = np.zeros((nodes, heads), np.float32)

    def add(
        self, to: np.ndarray, source: np.ndarray, values: np.ndarray, sending: np.ndarray
    ) -> None:
        """`source` has rows of `values` [any, width] and of `sending` [any, heads]."""
        heads, nodes, width = self._sums.shape
        assert values.shape[1] == width and sending.shape == (len(values), heads)
        to, source = (np.ascontiguousarray(each, np.int32) for each in (to, source))
        values, sending = (np.ascontiguousarray(each, np.float32) for each in (values, sending))
        messages = to, source, len(to), values, width, sending, heads
        sums = self._sums, nodes, self._receiving, self._top, self._total
        native.call("add_messages", *messages, *sums, threads())

    def of(self, rows: slice) -> list[np.ndarray]:
        """Return each head's sums for these nodes."""
        if self._receiving is None:
            return list(self._sums[:, rows])
        return list(self._sums[:, rows] / self._total[rows].T[:, :, None])
