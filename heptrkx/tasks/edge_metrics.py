"""Edge metrics, gathered graph by graph in bounded memory and merged across ranks.

efficiency: share of true edges scored above the cut (recall).
purity: share of the edges scored above the cut that are true (precision).
auc: chance that a true edge outscores a fake one, ties counting half.
A metric whose denominator is zero is None.
"""

from typing import Any

import numpy as np

from heptrkx.performance.track_metrics import ratio

# Up to this many distinct scores are held exactly. Past it the lowest bits of every score are
# dropped, which makes ties of near neighbours and moves the AUC by less than 1e-6.
_MOST_VALUES = 1 << 18


class Histogram:
    """How many fake and true edges had each logit."""

    def __init__(self) -> None:
        self._keys = np.empty(0, np.int32)  # the logits' bits, as integers in the same order
        self._counts = np.empty((2, 0), np.int64)
        self._dropped_bits = 0
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []
        self._waiting = 0  # values in those

    def add(self, logits: np.ndarray, labels: np.ndarray) -> None:
        bits = (logits.astype(np.float32) + np.float32(0)).view(np.int32)  # -0 becomes 0
        self._include(bits ^ ((bits >> 31) & 0x7FFFFFFF), np.stack([~labels, labels]))

    def merge(self, other: "Histogram") -> None:
        other._compact()
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        self._include(other._keys, other._counts)

    def table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rising logits, and the counts of fake and of true edges at each."""
        self._compact()
        logits = (self._keys ^ ((self._keys >> 31) & 0x7FFFFFFF)).view(np.float32)
        return logits, self._counts[0], self._counts[1]

    def _include(self, keys: np.ndarray, counts: np.ndarray) -> None:
        self._pending.append((keys, counts))
        self._waiting += len(keys) + 100  # each array has a cost of its own
        if self._waiting > _MOST_VALUES:
            self._compact()

    def _compact(self) -> None:
        if not self._pending:
            return
        keys, counts = (
            np.hstack(x) for x in zip((self._keys, self._counts), *self._pending, strict=True)
        )
        self._pending, self._waiting = [], 0
        order = np.argsort(keys)
        keys = keys[order]
        while True:
            keys = keys >> self._dropped_bits << self._dropped_bits
            starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
            if len(starts) <= _MOST_VALUES:
                break
            self._dropped_bits += 1
        self._keys = keys[starts]
        self._counts = np.add.reduceat(counts[:, order], starts, axis=1)


class EdgeTally:
    def __init__(self) -> None:
        self.histogram = Histogram()
        # graphs, edges, true edges, edges above 0.5, true edges above 0.5
        self._counts = np.zeros(5, np.int64)
        self._loss = np.zeros(2)  # weighted sum, weight

    def add(
        self, logits: np.ndarray, labels: np.ndarray, loss: float, weight: float, graphs: int = 1
    ) -> None:
        above = logits > 0
        self._counts += graphs, len(labels), labels.sum(), above.sum(), (above & labels).sum()
        self._loss += loss, weight
        self.histogram.add(logits, labels)

    def merge(self, other: "EdgeTally") -> None:
        self._counts += other._counts
        self._loss += other._loss
        self.histogram.merge(other.histogram)

    def metrics(self) -> dict[str, Any]:
        graphs, edges, true, above, found = self._counts.tolist()
        _, fakes, trues = self.histogram.table()
        wins = (trues * (np.cumsum(fakes) - fakes / 2)).sum()
        return {
            "graphs": graphs,
            "edges": edges,
            "loss": ratio(*self._loss),
            "auc": ratio(wins, true * (edges - true)),
            "efficiency": ratio(found, true),
            "purity": ratio(found, above),
        }
