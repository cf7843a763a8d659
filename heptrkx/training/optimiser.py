"""Optimisers over one flat vector, and the learning-rate schedule."""

import math
from typing import Protocol

import tensorflow as tf

from heptrkx.settings.sections import TrainSettings

_BETAS, EPSILON = (0.9, 0.999), 1e-8
_WARM_UP = 0.05  # share of the run


def learning_rate(settings: TrainSettings, step: int, total: int) -> float:
    """For `step`, counted from 1."""
    assert settings.learning_rate is not None
    if settings.schedule == "constant":
        return settings.learning_rate
    warm = max(1.0, _WARM_UP * total)
    left = (total - step + 1) / (total - warm + 1)
    if settings.schedule == "cosine":
        left = math.sin(math.pi / 2 * min(left, 1)) ** 2
    return settings.learning_rate * min(step / warm, left)


class Optimiser(Protocol):
    moments: dict[str, tf.Variable]  # what a checkpoint keeps of it
    betas: tuple[float, float]  # how much of each moment a step keeps
    decays_apart: bool  # whether weight decay goes past it, and is not added to the gradient

    def factors(self, rate: float, step: int) -> list[float]:
        """What the host works out for `step`, counted from 1."""

    def change(self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
        """What to subtract from the weights. The moments change only if it `learns`."""


def make_optimiser(settings: TrainSettings, size: int) -> Optimiser:
    if settings.optimiser == "sgd":
        return Sgd(size, settings.momentum)
    return Adam(size, decays_apart=settings.optimiser == "adamw")


class Adam:
    def __init__(self, size: int, decays_apart: bool) -> None:
        self.moments = {name: tf.Variable(tf.zeros(size)) for name in ("mean", "square")}
        self.betas, self.decays_apart = _BETAS, decays_apart

    def factors(self, rate: float, step: int) -> list[float]:
        return [rate / (1 - _BETAS[0] ** step), 1 / (1 - _BETAS[1] ** step)]

    def change(self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
        mean, square = (
            _moved(moment, beta * moment + (1 - beta) * value, learns)
            for moment, beta, value in zip(
                self.moments.values(), _BETAS, (gradient, tf.square(gradient)), strict=True
            )
        )
        return factors[0] * mean / (tf.sqrt(factors[1] * square) + EPSILON)


class Sgd:
    decays_apart = False

    def __init__(self, size: int, momentum: float) -> None:
        self.betas = momentum, 0.0
        self.moments = {"velocity": tf.Variable(tf.zeros(size))} if momentum else {}

    def factors(self, rate: float, step: int) -> list[float]:
        return [rate]

    def change(self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
        for velocity in self.moments.values():
            gradient = _moved(velocity, self.betas[0] * velocity + gradient, learns)
        return factors[0] * gradient


def _moved(moment: tf.Variable, value: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
    moment.assign(tf.where(learns, value, moment))
    return value
