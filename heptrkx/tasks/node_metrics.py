"""Metrics of a node task, gathered in bounded memory and merged across ranks.

accuracy: share of the nodes whose likeliest class is their own.
With two classes there are also auc, efficiency and purity, of class 1, as for edges.
"""

from typing import Any

import numpy as np

from heptrkx.performance.track_metrics import ratio
from heptrkx.tasks.edge_metrics import EdgeTally


class NodeTally:
    def __init__(self) -> None:
        self._counts = np.zeros(4)  # nodes, right, weighted loss, weight
        self.binary = EdgeTally()

    def add(self, logits: np.ndarray, classes: np.ndarray, loss: float, weight: float) -> None:
        self._counts += len(classes), (logits.argmax(axis=1) == classes).sum(), loss, weight
        if logits.shape[1] == 2:
            self.binary.add(logits[:, 1] - logits[:, 0], classes == 1, loss, weight)

    def merge(self, other: "NodeTally") -> None:
        self._counts += other._counts
        self.binary.merge(other.binary)

    def metrics(self) -> dict[str, Any]:
        nodes, right, loss, weight = self._counts
        binary = self.binary.metrics()
        own = {"nodes": int(nodes), "loss": ratio(loss, weight), "accuracy": ratio(right, nodes)}
        return own | {name: binary[name] for name in ("auc", "efficiency", "purity")}
