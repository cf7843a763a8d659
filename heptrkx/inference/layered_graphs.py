"""Which of a dataset's graphs are scored layer by layer, and their scores as a task takes them."""

import itertools
import logging
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from heptrkx.data.dataset import Dataset
from heptrkx.data.store import paths
from heptrkx.errors import InputError, shared
from heptrkx.event.graph import unchecked_graph
from heptrkx.inference.layerwise import Layerwise
from heptrkx.inference.runtime import Runtime
from heptrkx.loading.scoring_cuts import ON_SAMPLES, are_too_large
from heptrkx.loading.subgraph import Loading, Subgraph
from heptrkx.tasks.scores import ScoredSubgraph

log = logging.getLogger(__name__)


class LayeredGraphs:
    """All of those that are too large to score whole, or none. Every rank makes one together."""

    def __init__(
        self, runtime: Runtime, loading: Loading, dataset: Dataset, graph_ids: np.ndarray
    ) -> None:
        self._runtime, self._loading, self._dataset = runtime, loading, dataset
        self.graph_ids = self._choose(graph_ids)

    def score(self, graph_id: int, room: int) -> Iterator[ScoredSubgraph]:
        """Some of its nodes at a time, within `room` bytes."""
        dataset, no_edges = self._dataset, np.zeros(0, np.int32)
        store, local = dataset.locate(graph_id)
        for nodes, logits in self._layerwise(graph_id).logits(room):
            if not np.isfinite(logits).all():
                name = dataset.names[graph_id]
                raise InputError(f"{dataset.label}: the model's scores of {name} are not finite")
            features = store.gather(paths.NODE_FEATURES, local, nodes)
            graph = unchecked_graph(features, no_edges, no_edges)
            owned = np.ones(len(nodes), bool)
            part = Subgraph(graph, owned=owned, graph_id=graph_id, node_rows=nodes)
            if not self._loading.split:
                yield ScoredSubgraph(part, logits, 0.0, 0.0)
                continue
            labels, weights = self._loading.task.targets(dataset, part)
            losses = self._runtime.loss(tf.constant(logits[None]), tf.cast(labels, tf.float32))
            loss, weight = float(losses.numpy()[0] @ weights), float(weights.sum())
            yield ScoredSubgraph(
                part._replace(labels=labels, weights=weights), logits, loss, weight
            )

    def _choose(self, graph_ids: np.ndarray) -> list[int]:
        loading, team = self._loading, self._runtime.backend
        wants_samples = loading.sampling.fanout and loading.sampling.evaluation == "sampled"
        if wants_samples or not (loading.task.on_nodes and loading.model.spec.node_messages):
            return []
        large = graph_ids[are_too_large(self._runtime.memory, self._dataset, graph_ids)].tolist()
        own = team.together(lambda: [self._layerwise(each).problem() for each in large])
        if problem := next(filter(None, itertools.chain(*team.allgather(own))), None):
            raise shared(
                InputError(
                    f"{self._dataset.label}: is too large to score whole, and cannot be scored "
                    f"layer by layer: {problem}{ON_SAMPLES if loading.sampling.fanout else ''}"
                )
            )
        if large:
            log.info(
                "%d graph(s) are too large to score whole, so they are scored layer by layer, "
                "which changes no score",
                len(large),
            )
        return large

    def _layerwise(self, graph_id: int) -> Layerwise:
        targets = self._loading.target_rows(self._dataset, graph_id)
        return Layerwise(self._runtime, self._dataset, graph_id, targets)
