"""What a built-in model is given, and the interface it has."""

import pkgutil
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine, Links, Weights
from heptrkx.graph import Signature
from heptrkx.models.dropout import Dropout
from heptrkx.models.weights import Arrays
from heptrkx.settings.sections import ModelSettings


class Neighbours(NamedTuple):
    """The fields of a Batch that only a model with `node_messages` reads."""

    message_mask: tf.Tensor
    degrees: tf.Tensor
    target_mask: tf.Tensor


class GraphTensors(NamedTuple):
    nodes: tf.Tensor  # [N, F], as the files hold them
    edge_features: tf.Tensor  # [E, Fe], where Fe may be 0
    links: Links
    dropout: Dropout = Dropout()
    invert: bool = False  # rebuild a reversible model's states in the backward pass
    neighbours: Neighbours | None = None  # None for one whole graph


class Architecture(Protocol):
    def __init__(self, settings: ModelSettings, signature: Signature) -> None: ...

    def initial_weights(self, rng: np.random.Generator) -> Arrays: ...

    def __call__(
        self, weights: Weights, graph: GraphTensors, engine: Engine
    ) -> Sequence[tf.Tensor]:
        """Logits, [E] or [N, node_outputs]. All count in the loss, and the last is the result."""


def make_architecture(settings: ModelSettings, signature: Signature) -> Architecture:
    assert settings.spec.implementation, "a user's module has no architecture"
    return pkgutil.resolve_name(settings.spec.implementation)(settings, signature)


def layer_weights(weights: Weights, prefix: str) -> list[Weights]:
    """The stacked weights under `prefix`, layer by layer."""
    parts = {name: tf.unstack(value) for name, value in weights.items() if name.startswith(prefix)}
    return [dict(zip(parts, layer, strict=True)) for layer in zip(*parts.values(), strict=True)]
