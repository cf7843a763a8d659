"""Scoring triplets or pairs of hits as true or fake, in the stages of a run from raw hits.

The graphs are those of reconstruction/graphs/examples.py, with a node for each.
"""

from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.event.graph import Frame
from heptrkx.loading.subgraph import Subgraph
from heptrkx.tasks.task import Task


class TripletTask(Task):
    def check(self, dataset: Dataset, split: str, coordinates: Frame | None) -> None:
        if not (dataset.has(paths.NODE_LABEL) & dataset.has(paths.column("nodes", "weight"))).all():
            raise InputError(
                f"{dataset.label}: model.task=triplet is for the stages' own examples. To train "
                "on raw hits, leave model.task out and: --set build.method=triplets"
            )

    def targets(self, dataset: Dataset, subgraph: Subgraph) -> tuple[np.ndarray, np.ndarray]:
        labels, weights = (
            subgraph.of_nodes(dataset.rows(paths.column("nodes", name), subgraph.graph_id))
            for name in ("label", "weight")
        )
        return labels, weights.astype(np.float32)

    def loss(self, logits: Any, labels: Any) -> Any:
        import tensorflow as tf

        return tf.nn.softplus(logits[..., 0] * (1 - 2 * labels))
