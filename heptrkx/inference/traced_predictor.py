"""Scoring through TensorFlow: in validation, on accelerators, by users' modules and for nodes."""

import logging
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from heptrkx.data.dataset import Dataset
from heptrkx.distributed.backend import Backend
from heptrkx.event.graph import Signature
from heptrkx.inference.batch_function import BatchFunction
from heptrkx.inference.layered_graphs import LayeredGraphs
from heptrkx.inference.losses import weighted_loss
from heptrkx.inference.predictor import Scored
from heptrkx.inference.runtime import Runtime, describe_runtime, start_runtime, survey
from heptrkx.loading.batch import Batch, Layout
from heptrkx.loading.subgraph import Loading
from heptrkx.models.graph_tensors import TargetLogits
from heptrkx.models.network import assign_variables
from heptrkx.models.weights import Arrays
from heptrkx.planning.plan import settle
from heptrkx.settings.sections import Config
from heptrkx.system.team import Team
from heptrkx.tasks.task import Task

log = logging.getLogger(__name__)


class TracedPredictor:
    can_score_two = False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.memory = runtime, runtime.memory
        self.team: Team = runtime.backend
        self.local_replicas = runtime.backend.local_replicas

    def scorer(self, layout: Layout, all_outputs: bool, with_loss: bool = False) -> "_Scorer":
        return _Scorer(self._runtime, layout, with_loss, all_outputs)

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if formula := self._runtime.task.loss_formula():  # as a NativePredictor, to the bit
            return formula(logits, labels)[0]
        return self._runtime.loss(tf.constant(logits), tf.constant(labels)).numpy()

    def by_layers(
        self, loading: Loading, dataset: Dataset, graph_ids: np.ndarray
    ) -> LayeredGraphs | None:
        layered = LayeredGraphs(self._runtime, loading, dataset, graph_ids)
        return layered if layered.graph_ids else None


def start_predictor(
    config: Config, signature: Signature, task: Task, weights: Arrays, backend: Backend
) -> TracedPredictor:
    """Of a trained run. All ranks call this together."""
    machines = survey(config.model, config.runtime, signature, backend)
    execution, memory = settle(config, signature, {}, machines, backend.rank)
    runtime = start_runtime(backend, execution, memory, task, config.train.seed)
    log.info("%s", describe_runtime(execution, backend))
    assign_variables(runtime.network.variables, weights)
    return TracedPredictor(runtime)


class _Scorer:
    def __init__(
        self, runtime: Runtime, layout: Layout, with_loss: bool, all_outputs: bool
    ) -> None:
        self._runtime, self._all_outputs = runtime, all_outputs
        self._loss = runtime.loss if with_loss else None
        self._function = BatchFunction(runtime, layout, self._of_batch)
        self.send = self._function.send

    def __call__(self, batches: Sequence[Batch], is_one_of_two: bool = False) -> list[Scored]:
        results = self._function(batches, self._runtime.memory.footprint.scoring_mode)
        return [
            Scored(logits.numpy(), float(loss), *(each.numpy() for each in rows))
            for logits, loss, *rows in results
        ]

    def _of_batch(self, batch: Batch, activations: str) -> list[tf.Tensor]:
        """Return the logits, the loss and, for a partial result, its row indices."""
        logits = self._runtime.network(batch, activations, training=False)
        loss = weighted_loss(self._loss, logits, batch) if self._loss else tf.constant(0.0)
        if self._all_outputs:
            return [tf.stack(list(logits)), loss]
        if isinstance(logits, TargetLogits):
            return [logits.values[None], loss, logits.rows]
        return [logits[-1][None], loss]
