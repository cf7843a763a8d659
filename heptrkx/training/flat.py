"""The trainable variables as one vector, which is how gradients and optimisers see them."""

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from heptrkx.models.weights import Arrays

_STACKED = "steps/"  # these variables have a first axis of hops


class FlatWeights:
    def __init__(self, variables: Mapping[str, tf.Variable]) -> None:
        # An empty variable has no place in the vector, and no copy on each replica.
        self._variables = {name: x for name, x in variables.items() if x.shape.num_elements()}
        self._sizes = [variable.shape.num_elements() for variable in self._variables.values()]
        self.size, self.variables = sum(self._sizes), list(self._variables.values())

    def matrices(self) -> Iterator[tuple[int, int, int]]:
        """The first place, the rows and the columns of each. A variable may hold several."""
        first = 0
        for (name, variable), size in zip(self._variables.items(), self._sizes, strict=True):
            shape = tuple(variable.shape)[name.startswith(_STACKED) :]
            if len(shape) > 1 and min(shape[-2:]) > 1:
                places = range(first, first + size, shape[-2] * shape[-1])
                yield from ((place, shape[-2], shape[-1]) for place in places)
            first += size

    def read(self) -> tf.Tensor:
        parts = [tf.cast(tf.reshape(each, [-1]), tf.float32) for each in self._variables.values()]
        return tf.concat(parts, 0)

    def subtract(self, change: tf.Tensor) -> None:
        parts = tf.split(change, self._sizes)
        for variable, part in zip(self._variables.values(), parts, strict=True):
            variable.assign_sub(tf.cast(tf.reshape(part, variable.shape), variable.dtype))

    def joined(self, arrays: Arrays) -> np.ndarray:
        return np.concatenate([arrays[name].ravel() for name in self._variables], dtype=np.float32)

    def named(self, vector: np.ndarray) -> Arrays:
        """The reverse."""
        parts = np.split(vector, np.cumsum(self._sizes)[:-1])
        return {
            name: part.reshape(variable.shape).astype(variable.dtype.as_numpy_dtype)
            for (name, variable), part in zip(self._variables.items(), parts, strict=True)
        }
