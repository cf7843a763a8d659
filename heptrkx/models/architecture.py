"""The interface of a built-in model."""

import pkgutil
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine, Links, Weights
from heptrkx.event.graph import Signature
from heptrkx.models.arranged import run_arranged
from heptrkx.models.canonical import canonical, standard_signature
from heptrkx.models.features import derive
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.weights import Arrays
from heptrkx.settings.sections import ModelSettings


class Architecture(Protocol):
    def __init__(self, settings: ModelSettings, signature: Signature) -> None: ...

    def initial_weights(self, rng: np.random.Generator) -> Arrays: ...

    def __call__(
        self, weights: Weights, graph: GraphTensors, engine: Engine
    ) -> Sequence[tf.Tensor]:
        """Logits, [E] or [N, node_outputs]. All count in the loss, and the last is the result."""


class BuiltInModel:
    """The architecture that the settings name, behind what every one does to its input first."""

    def __init__(self, settings: ModelSettings, signature: Signature) -> None:
        assert settings.spec.implementation, "a user's module has no architecture"
        kind = pkgutil.resolve_name(settings.spec.implementation)
        self.architecture: Architecture = kind(settings, standard_signature(signature))
        self._signature = signature
        self._has_edge_state = settings.spec.scores_edges and not settings.spec.node_messages
        self.initial_weights = self.architecture.initial_weights

    def __call__(
        self, weights: Weights, graph: GraphTensors, engine: Engine
    ) -> Sequence[tf.Tensor]:
        def logits(graph: GraphTensors) -> Sequence[tf.Tensor]:
            return self.architecture(weights, graph, engine)

        graph = canonical(graph, self._signature, engine)
        if not self._has_edge_state:
            return logits(graph)
        return run_arranged(logits, graph, standard_signature(self._signature), engine)

    def node_inputs(self, nodes: np.ndarray, engine: Engine) -> tf.Tensor:
        """What the architecture makes of these node features before its first layer."""
        none, edges = tf.zeros([0], tf.int32), tf.zeros([0, self._signature.edge_features])
        graph = GraphTensors(tf.convert_to_tensor(nodes), edges, Links((none, none), len(nodes)))
        graph = canonical(graph, self._signature, engine)
        return derive(graph, standard_signature(self._signature), engine)[0]


def layer_weights(weights: Weights, prefix: str) -> list[Weights]:
    """The stacked weights under `prefix`, layer by layer."""
    parts = {name: tf.unstack(value) for name, value in weights.items() if name.startswith(prefix)}
    return [dict(zip(parts, layer, strict=True)) for layer in zip(*parts.values(), strict=True)]
