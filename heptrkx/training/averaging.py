"""A moving average of the weights, which is validated and saved; training uses the raw ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from heptrkx.models.network import Network, assign_variables, read_variables
from heptrkx.models.weights import Arrays
from heptrkx.training.flat import FlatWeights

_RAW = "raw/"  # among a checkpoint's optimiser arrays


class Average:
    """Over about `steps` steps. With None or 1, the weights pass through unchanged."""

    def __init__(self, network: Network, steps: int | None) -> None:
        steps = None if steps == 1 else steps
        self._variables, self._steps = network.variables, steps
        self._flat = FlatWeights(network.trainable)
        if steps:
            self._mean = tf.Variable(self._flat.joined(read_variables(network.trainable)))
        self.variables = [self._mean] if steps else []
        self._aside: Arrays = {}  # the raw weights, while the variables hold the mean

    def rate(self, step: int) -> float:
        """Early on, the average is over a ninth of the run so far."""
        return max(1 / self._steps, 9 / (step + 8)) if self._steps else 0.0

    def update(self, rate: tf.Tensor) -> None:
        """On a replica."""
        if self._steps:
            self._mean.assign_add(rate * (self._flat.read() - self._mean))

    @contextmanager
    def applied(self) -> Iterator[None]:
        if self._steps:
            self._aside = read_variables(self._variables)
            assign_variables(self._variables, self.saved()[0])
        try:
            yield
        finally:
            if self._steps:
                assign_variables(self._variables, self._aside)
                self._aside = {}

    def saved(self) -> tuple[Arrays, Arrays]:
        """A checkpoint's weights, and what it needs beside the optimiser's arrays."""
        raw = self._aside or read_variables(self._variables)
        if not self._steps:
            return raw, {}
        mean = raw | self._flat.named(self._mean.numpy())
        return mean, {_RAW + name: value for name, value in raw.items()}

    def restore(self, weights: Arrays, optimiser: Arrays) -> Arrays:
        """The reverse. Returns the arrays that are the optimiser's own."""
        raw = {k.removeprefix(_RAW): v for k, v in optimiser.items() if k.startswith(_RAW)}
        assign_variables(self._variables, raw or weights)
        if self._steps:
            self._mean.assign(self._flat.joined(weights))
        return {name: value for name, value in optimiser.items() if not name.startswith(_RAW)}
