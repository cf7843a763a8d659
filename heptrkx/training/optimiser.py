"""Adam over one flat vector, with gradient clipping and the learning-rate schedule."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from heptrkx.distributed.direct_call import called_directly
from heptrkx.settings.sections import TrainSettings

_BETAS, _EPSILON = (0.9, 0.999), 1e-8
_WARM_UP = 0.05  # share of the run


def learning_rate(settings: TrainSettings, step: int, total: int) -> float:
    """For `step`, counted from 1."""
    assert settings.learning_rate is not None
    if settings.schedule == "constant":
        return settings.learning_rate
    warm = max(1.0, _WARM_UP * total)
    return settings.learning_rate * min(step / warm, (total - step + 1) / (total - warm + 1))


class Adam:
    """Every rank applies the same update to the same weights, so they never drift apart."""

    def __init__(self, variables: Sequence[tf.Variable], clip_norm: float) -> None:
        self._variables, self._clip_norm = variables, clip_norm
        self._sizes = [variable.shape.num_elements() for variable in variables]
        self.moments = {
            name: tf.Variable(tf.zeros(sum(self._sizes))) for name in ("mean", "square")
        }
        signature = [tf.TensorSpec([sum(self._sizes)]), tf.TensorSpec([2])]
        self._apply = called_directly(tf.function(self._update, signature, autograph=False))

    def apply(self, gradient: np.ndarray, rate: float, step: int) -> float:
        """Take `step`, counted from 1, and return the gradient's norm before clipping."""
        norm = float(np.sqrt(np.square(gradient, dtype=np.float64).sum()))
        if self._clip_norm and norm > self._clip_norm:
            gradient = gradient * np.float32(self._clip_norm / norm)
        factors = rate / (1 - _BETAS[0] ** step), 1 / (1 - _BETAS[1] ** step)
        self._apply(gradient, np.array(factors, np.float32))
        return norm

    def _update(self, gradient: tf.Tensor, factors: tf.Tensor) -> None:
        mean, square = (
            moment.assign(beta * moment + (1 - beta) * value)
            for moment, beta, value in zip(
                self.moments.values(), _BETAS, (gradient, tf.square(gradient)), strict=True
            )
        )
        change = factors[0] * mean / (tf.sqrt(factors[1] * square) + _EPSILON)
        for variable, part in zip(self._variables, tf.split(change, self._sizes), strict=True):
            variable.assign_sub(tf.cast(tf.reshape(part, variable.shape), variable.dtype))
