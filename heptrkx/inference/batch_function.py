"""Calling the network on a batch for each local replica, and the loss of what it gives."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from heptrkx.inference.runtime import Runtime
from heptrkx.loading.batch import Batch, Layout, assemble
from heptrkx.tasks.task import Task


def _not_our_retracing(record: logging.LogRecord) -> bool:
    """On XLA each shape of the ladder is traced on purpose, and TensorFlow would warn of it."""
    message = record.getMessage()
    return "retracing" not in message or not ("_of_batch" in message or "on_replicas" in message)


tf.get_logger().addFilter(_not_our_retracing)


def weighted_loss(task: Task, logits: Sequence[tf.Tensor], batch: Batch) -> tf.Tensor:
    """Summed over the targets with their weights, and averaged over the model's outputs."""
    return tf.reduce_sum(task.loss(tf.stack(logits), batch.labels) * batch.weights) / len(logits)


class BatchFunction:
    """`body(batch, activations)`, traced once for each activation mode and any padded shape."""

    def __init__(self, runtime: Runtime, layout: Layout, body: Callable[[Batch, str], Any]) -> None:
        self._runtime, self._layout, self._body = runtime, layout, body
        self._static = runtime.execution.engine.static_shapes
        self._traced = functools.cache(self._trace)
        self.compiled: set[tuple[str, tuple[int, int] | None]] = set()  # modes and shapes so far

    def __call__(self, batches: Sequence[Batch], activations: str) -> Sequence[Any]:
        shape = (len(batches[0].nodes), len(batches[0].senders)) if self._static else None
        self.compiled.add((activations, shape))
        return self._traced(activations)(list(batches))

    def _trace(self, activations: str) -> Callable[[Sequence[Batch]], Sequence[Any]]:
        def function_of_batch(batch: Batch) -> Any:
            return self._body(batch, activations)

        empty = assemble([], self._layout, None)
        any_size = Batch(*(tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in empty))
        function = tf.function(
            function_of_batch,
            input_signature=None if self._static else [any_size],
            jit_compile=self._static,
            autograph=not self._runtime.model.built_in,
        )
        return self._runtime.backend.on_replicas(function)
