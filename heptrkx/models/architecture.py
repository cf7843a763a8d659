"""What a built-in model is given, and the interface it has."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine, Links, Weights
from heptrkx.models.dropout import Dropout
from heptrkx.models.weights import Arrays


class Neighbours(NamedTuple):
    """The fields of a Batch that only a convolution reads."""

    heard: tf.Tensor
    degrees: tf.Tensor
    wanted: tf.Tensor


class GraphInput(NamedTuple):
    nodes: tf.Tensor  # [N, F], as the files hold them
    edge_features: tf.Tensor  # [E, Fe], where Fe may be 0
    links: Links
    dropout: Dropout = Dropout()
    invert: bool = False  # rebuild a reversible model's states in the backward pass
    neighbours: Neighbours | None = None  # None for one whole graph


class Architecture(Protocol):
    def initial_weights(self, rng: np.random.Generator) -> Arrays: ...

    def __call__(self, weights: Weights, graph: GraphInput, engine: Engine) -> Sequence[tf.Tensor]:
        """Logits, [E] or [N, classes]. The losses of all count, and the last is the prediction."""


def layer_weights(weights: Weights, prefix: str) -> list[Weights]:
    """The stacked weights under `prefix`, layer by layer."""
    parts = {name: tf.unstack(value) for name, value in weights.items() if name.startswith(prefix)}
    return [dict(zip(parts, layer, strict=True)) for layer in zip(*parts.values(), strict=True)]
