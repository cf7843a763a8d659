"""What the engines that compute on TensorFlow's tensors have in common."""

from collections.abc import Sequence

import tensorflow as tf

from heptrkx.engines.block import Links, Tensors
from heptrkx.engines.hops import Hop
from heptrkx.planning.execution import Execution


class TensorEngine:
    recompute: bool  # whether hidden values are computed again for the backward pass, and not kept

    @classmethod
    def of(cls, execution: Execution, recompute: bool) -> "TensorEngine":
        raise NotImplementedError

    def hops(self, links: Links, passed: tf.Tensor, needed: tf.Tensor, layers: int) -> list[Hop]:
        """A convolution's, as `hops.trimmed_hops` gives them."""
        raise NotImplementedError

    def add_bias(self, values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return values + bias

    def scale_and_shift(
        self, values: tf.Tensor, raw: tf.Tensor, shift: tf.Tensor, bound: float
    ) -> tf.Tensor:
        return values * tf.exp(bound * tf.tanh(raw)) + shift

    def concat(self, parts: Tensors) -> tf.Tensor:
        return tf.concat(parts, axis=1)

    def halves(self, values: tf.Tensor) -> Tensors:
        return tf.split(values, 2, axis=1)

    def squeeze(self, values: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(values, 1)

    def zero_for_each_edge(self, links: Links) -> tf.Tensor:
        return tf.zeros_like(links.ends[0], tf.float32)[:, None]

    def unstack(self, weight: tf.Tensor) -> Tensors:
        return tf.unstack(weight)

    def columns(self, values: tf.Tensor) -> list[tf.Tensor]:
        return tf.unstack(values, axis=1)

    def side_by_side(self, columns: Tensors) -> tf.Tensor:
        return tf.transpose(tf.stack(columns))  # far faster on a CPU than stacking along axis 1


def shaped_like(values: Tensors, models: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Give tensors the static shapes that TensorFlow could not infer."""
    for value, model in zip(values, models, strict=True):
        value.set_shape(model.shape)
    return list(values)
