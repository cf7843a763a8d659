"""What a replica computes from one batch: gradients, or logits."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from heptrkx.inference.runtime import Runtime
from heptrkx.loading.batch import Batch, Layout, assemble


def _not_our_retracing(record: logging.LogRecord) -> bool:
    """On XLA each shape of the ladder is traced on purpose, and TensorFlow would warn of it."""
    message = record.getMessage()
    return "retracing" not in message or not ("Steps._" in message or "on_replicas" in message)


tf.get_logger().addFilter(_not_our_retracing)


def weighted_loss(logits: Sequence[tf.Tensor], batch: Batch) -> tf.Tensor:
    """Cross-entropy summed over targets with their weights, and averaged over the outputs."""
    stacked = tf.stack(logits)
    if stacked.shape.rank == 2:
        losses = tf.nn.softplus(stacked * (1 - 2 * batch.labels))
    else:
        own = tf.one_hot(tf.cast(batch.labels, tf.int32), stacked.shape[2])
        losses = -tf.reduce_sum(tf.nn.log_softmax(stacked) * own, axis=2)
    return tf.reduce_sum(losses * batch.weights) / len(logits)


class Steps:
    """Functions of a batch for each local replica, built once for each activation mode."""

    def __init__(self, runtime: Runtime, layout: Layout) -> None:
        self._runtime, self._layout = runtime, layout
        self.trainable = [v for v in runtime.network.variables.values() if v.trainable]
        self.size = sum(variable.shape.num_elements() for variable in self.trainable)
        self._functions: dict[Any, Callable[[Sequence[Batch]], Sequence[Any]]] = {}
        self.compiled: set[Any] = set()  # grows with each call that traces or compiles

    def gradients(self, batches: Sequence[Batch], activations: str) -> Sequence[tf.Tensor]:
        """[size + 2] a replica: the gradient of its weighted loss, that loss, and its weight.

        Nothing is divided yet, so these add up across batches and ranks.
        """
        return self._call(self._gradient, batches, activations)

    def logits(self, batches: Sequence[Batch], activations: str) -> Sequence[Any]:
        """For each replica, its logits and its weighted loss."""
        return self._call(self._logits, batches, activations)

    def _call(self, body: Callable[..., Any], batches: Sequence[Batch], activations: str) -> Any:
        key, padded = (body.__name__, activations), self._runtime.execution.padded
        if key not in self._functions:
            empty = assemble([], self._layout, None)
            any_size = Batch(*(tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in empty))
            function = tf.function(
                functools.partial(body, activations=activations),
                input_signature=None if padded else [any_size],
                jit_compile=padded,
                autograph=not self._runtime.footprint.model.built_in,
            )
            self._functions[key] = self._runtime.backend.on_replicas(function)
        shape = (len(batches[0].nodes), len(batches[0].senders)) if padded else None
        self.compiled.add((*key, shape))
        return self._functions[key](list(batches))

    def _gradient(self, batch: Batch, *, activations: str) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = weighted_loss(self._runtime.network(batch, activations, training=True), batch)
        # Converting makes a sparse gradient dense.
        gradients = [
            tf.zeros([variable.shape.num_elements()])
            if gradient is None
            else tf.cast(tf.reshape(tf.convert_to_tensor(gradient), [-1]), tf.float32)
            for variable, gradient in zip(
                self.trainable, tape.gradient(loss, self.trainable), strict=True
            )
        ]
        total = tf.concat([*gradients, [loss, tf.reduce_sum(batch.weights)]], axis=0)
        if self._runtime.footprint.model.built_in:
            return total
        # A user's module may take a mean over no edges; an empty share must still add nothing.
        return tf.where(total[-1] > 0, total, 0.0)

    def _logits(self, batch: Batch, *, activations: str) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self._runtime.network(batch, activations, training=False)
        return logits[-1], weighted_loss(logits, batch)
