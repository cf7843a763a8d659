"""From a step's summed gradient to new weights, all on the device.

Every replica applies the same update to its own copy of the weights, so they never drift apart.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from heptrkx.engines.op import op_library
from heptrkx.inference.runtime import Runtime
from heptrkx.settings.sections import TrainSettings
from heptrkx.training.averaging import Average
from heptrkx.training.flat import FlatWeights
from heptrkx.training.optimiser import EPSILON, make_optimiser


@contextmanager
def _in_float32() -> Iterator[None]:
    """TensorFloat-32 rounds by more than Shampoo's damping."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


class Update:
    def __init__(self, runtime: Runtime, settings: TrainSettings) -> None:
        self._backend, self._clip_norm = runtime.backend, settings.clip_norm
        self._weights = FlatWeights(runtime.network.trainable)
        self._decay = settings.weight_decay
        self.parameters = self._weights.size
        with self._backend.scope():
            self.optimiser = make_optimiser(settings, self._weights)
            self.average = Average(runtime.network, settings.average_steps)
            # 0 from the first step that is not finite. The host may hear of that a step later.
            self._sound = tf.Variable(1.0)
        limit = self.optimiser.largest_gradient
        self.largest_gradient = math.inf if 0 < (self._clip_norm or 0) < limit else limit
        shapes = tf.TensorSpec([self._weights.size + 2]), tf.TensorSpec([len(self.factors(1, 1))])
        is_native = runtime.execution.engine.needs_kernel and runtime.model.built_in
        self.function = tf.function(
            self._update_natively if is_native else self._update,
            input_signature=[shapes],
            jit_compile=runtime.execution.engine.static_shapes,
            autograph=False,
        )
        self._on_replicas = self._backend.on_replicas(self.function)

    def __call__(self, totals: Sequence[tf.Tensor], rate: float, step: int) -> tf.Tensor:
        """Take `step`, counted from 1, from what `exchange` gave.

        Returns [3], still on the device: the loss, the gradient's norm before clipping, and 1 if
        both have always been finite. If not, nothing was changed.
        """
        factors = self._backend.to_devices([self.factors(rate, step)] * len(totals))
        with _in_float32():
            return self._on_replicas(list(zip(totals, factors, strict=True)))[0]

    def factors(self, rate: float, step: int) -> np.ndarray:
        return np.array(
            [self.average.rate(step), rate, *self.optimiser.factors(rate, step)], np.float32
        )

    def _update_natively(self, given: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        """The same as `_update`, in one op that uses all threads."""
        lists = self._weights.variables, self.optimiser.moments.values(), self.average.variables
        return op_library().ops.heptrkx_update(
            *([variable.handle for variable in variables] for variables in lists),
            *(self._sound.handle, *given, self.optimiser.blocks),
            first_beta=self.optimiser.betas[0],
            second_beta=self.optimiser.betas[1],
            epsilon=EPSILON,
            clip_norm=self._clip_norm or 0,
            largest_gradient=self.largest_gradient,
            decay=self._decay,
            decays_apart=self.optimiser.decays_apart,
            looks_ahead=self.optimiser.looks_ahead,
        )

    def _update(self, given: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        total, factors = given
        gradient, loss, weight = tf.split(total, [self._weights.size, 1, 1])
        has_weight = weight[0] > 0  # a step with no edges has nothing to learn from
        divisor = tf.where(has_weight, weight[0], 1.0)
        gradient, loss = gradient / divisor, loss[0] / divisor
        largest = tf.reduce_max(tf.abs(gradient))
        scale = tf.maximum(largest, 1.0)  # so that the squares fit in float32
        norm = scale * tf.sqrt(tf.reduce_sum(tf.square(gradient / scale)))
        finite = tf.math.is_finite(loss) & tf.math.is_finite(norm)
        sound = (self._sound > 0) & finite & (largest < self.largest_gradient)
        if self._clip_norm:
            gradient *= self._clip_norm / tf.maximum(norm, self._clip_norm)
        learns = sound & has_weight
        gradient, rate, own = tf.where(learns, gradient, 0.0), factors[1], factors[1:]
        decay = self._decay * self._weights.read() if self._decay else 0.0
        if self.optimiser.decays_apart:
            change = self.optimiser.change(gradient, own, learns) + rate * decay
        else:
            change = self.optimiser.change(gradient + decay, own, learns)
        self._weights.subtract(tf.where(learns, change, 0.0))
        flag = tf.cast(sound, tf.float32)
        self.average.update(factors[0] * flag)
        self._sound.assign(flag)
        return tf.stack([loss, norm, flag])
