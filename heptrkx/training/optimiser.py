"""Adam over one flat vector, and the learning-rate schedule."""

import tensorflow as tf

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
    def __init__(self, size: int) -> None:
        self.moments = {name: tf.Variable(tf.zeros(size)) for name in ("mean", "square")}

    def factors(self, rate: float, step: int) -> list[float]:
        """What the host works out for `step`, counted from 1."""
        return [rate / (1 - _BETAS[0] ** step), 1 / (1 - _BETAS[1] ** step)]

    def change(self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
        """What to subtract from the weights. Unless it `learns` that is 0, and the moments stay."""
        gradient, taken = tf.where(learns, gradient, 0.0), tf.cast(learns, tf.float32)
        values, moments = (gradient, tf.square(gradient)), []
        for moment, beta, value in zip(self.moments.values(), _BETAS, values, strict=True):
            moments.append(tf.where(learns, beta, 1.0) * moment + (1 - beta) * value)
            moment.assign(moments[-1])
        return taken * factors[0] * moments[0] / (tf.sqrt(factors[1] * moments[1]) + _EPSILON)
