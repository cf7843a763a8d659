"""The gradient of a batch's loss, as one flat vector that adds up across batches and ranks."""

from collections.abc import Sequence

import tensorflow as tf

from heptrkx.inference.batch_function import BatchFunction, weighted_loss
from heptrkx.inference.runtime import Runtime
from heptrkx.loading.batch import Batch, Layout


class Gradients(BatchFunction):
    """Gives each local replica the gradient of its weighted loss, then that loss, then its weight.

    Nothing is divided yet.
    """

    def __init__(self, runtime: Runtime, layout: Layout) -> None:
        super().__init__(runtime, layout, self._vector)
        self._trainable = runtime.trainable

    def zeros(self) -> Sequence[tf.Tensor]:
        """What the replicas add to a step in which they have no batch."""
        size = sum(variable.shape.num_elements() for variable in self._trainable)
        return [tf.zeros(size + 2)] * self._runtime.backend.local_replicas

    def _vector(self, batch: Batch, activations: str) -> tf.Tensor:
        runtime = self._runtime
        with tf.GradientTape() as tape:
            logits = runtime.network(batch, activations, training=True)
            loss = weighted_loss(runtime.task, logits, batch)
        # Converting makes a sparse gradient dense.
        gradients = [
            tf.zeros([variable.shape.num_elements()])
            if gradient is None
            else tf.cast(tf.reshape(tf.convert_to_tensor(gradient), [-1]), tf.float32)
            for variable, gradient in zip(
                self._trainable, tape.gradient(loss, self._trainable), strict=True
            )
        ]
        total = tf.concat([*gradients, [loss, tf.reduce_sum(batch.weights)]], axis=0)
        if runtime.model.built_in:
            return total
        # A user's module may take a mean over no edges; an empty share must still add nothing.
        return tf.where(total[-1] > 0, total, 0.0)
