"""Optimisers over one flat vector."""

import numpy as np
import tensorflow as tf

from heptrkx.settings.sections import TrainSettings
from heptrkx.training.flat import FlatWeights
from heptrkx.training.shampoo import Whitening, blocks_of

EPSILON = 1e-8


class Optimiser:
    moments: dict[str, tf.Variable]  # what a checkpoint keeps of it
    betas: tuple[float, float]  # how much of each moment a step keeps
    decays_apart = False  # whether weight decay goes past it, and is not added to the gradient
    looks_ahead = False  # whether its mean is taken a step further, as Nesterov's is
    largest_gradient = 1e18  # whose square still fits in float32
    blocks = blocks_of([])  # the parts of matrices that it whitens

    def factors(self, rate: float, step: int) -> list[float]:
        """What the host works out for `step`, counted from 1."""
        raise NotImplementedError

    def change(self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
        """What to subtract from the weights. The moments change only if it `learns`.

        `factors` are the learning rate, and then the optimiser's own.
        """
        raise NotImplementedError


def make_optimiser(settings: TrainSettings, weights: FlatWeights) -> Optimiser:
    assert settings.optimiser, "the plan has chosen one"
    if settings.optimiser == "sgd":
        return Sgd(weights.size, settings.momentum)
    if settings.optimiser == "shampoo":
        return Shampoo(weights.size, blocks_of(weights.matrices()))
    return Adam(weights.size, decays_apart=settings.optimiser == "adamw")


class Adam(Optimiser):
    betas = 0.9, 0.999

    def __init__(self, size: int, decays_apart: bool) -> None:
        self.moments = {name: tf.Variable(tf.zeros(size)) for name in ("mean", "square")}
        self.decays_apart = decays_apart

    def factors(self, rate: float, step: int) -> list[float]:
        first, second = self.betas
        return [rate / (1 - first ** (step + self.looks_ahead)), 1 / (1 - second**step)]

    def change(self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
        return self._momentum_and_change(gradient, factors, learns)[1]

    def _momentum_and_change(
        self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        (first, second), mean, square = self.betas, self.moments["mean"], self.moments["square"]
        mean = _moved(mean, first * mean + (1 - first) * gradient, learns)
        square = _moved(square, second * square + (1 - second) * tf.square(gradient), learns)
        if self.looks_ahead:
            mean = first * mean + (1 - first) * gradient
        return mean, factors[1] * mean / (tf.sqrt(factors[2] * square) + EPSILON)


class Shampoo(Adam):
    """The learning rate is the root mean square of a block's step. Vectors step as in Adam."""

    betas, looks_ahead = (0.85, 0.95), True
    largest_gradient = 1e12  # whitening magnifies it

    def __init__(self, size: int, blocks: np.ndarray) -> None:
        super().__init__(size, decays_apart=True)
        self.blocks = blocks
        self._whitening = whitening = Whitening(blocks, size) if len(blocks) else None
        if whitening:
            self.moments |= {"factors": whitening.factors, "roots": whitening.roots}

    def change(self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
        momentum, change = self._momentum_and_change(gradient, factors, learns)
        if not self._whitening:
            return change
        directions = self._whitening(gradient, momentum, EPSILON, learns)
        return self._whitening.merged(change, factors[0] * directions)


class Sgd(Optimiser):
    def __init__(self, size: int, momentum: float) -> None:
        self.betas = momentum, 0.0
        self.moments = {"velocity": tf.Variable(tf.zeros(size))} if momentum else {}

    def factors(self, rate: float, step: int) -> list[float]:
        return [rate]

    def change(self, gradient: tf.Tensor, factors: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
        for velocity in self.moments.values():
            gradient = _moved(velocity, self.betas[0] * velocity + gradient, learns)
        return factors[1] * gradient


def _moved(moment: tf.Variable, value: tf.Tensor, learns: tf.Tensor) -> tf.Tensor:
    moment.assign(tf.where(learns, value, moment))
    return value
