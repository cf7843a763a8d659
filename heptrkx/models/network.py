"""A model with its variables, as training and scoring use it."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine, Links
from heptrkx.errors import InputError
from heptrkx.event.graph import Signature
from heptrkx.loading.batch import Batch
from heptrkx.models.architecture import BuiltInModel
from heptrkx.models.dropout import Dropout
from heptrkx.models.graph_tensors import GraphTensors, Neighbours
from heptrkx.models.user_module import UserNetwork
from heptrkx.planning.execution import Execution
from heptrkx.settings.sections import ModelSettings

Scope = Callable[[], AbstractContextManager[Any]]


class Network(Protocol):
    variables: dict[str, tf.Variable]
    trainable: dict[str, tf.Variable]  # of those

    def __call__(self, batch: Batch, activations: str, training: bool) -> Sequence[tf.Tensor]:
        """Logits. The losses of all count, and the last is the prediction."""


def build_network(
    settings: ModelSettings,
    signature: Signature,
    execution: Execution,
    seed: int,
    scope: Scope = nullcontext,
) -> Network:
    """`scope` is where to make the variables that replicas read."""
    if settings.built_in:
        return _BuiltIn(settings, signature, execution, seed, scope)
    engine = pkgutil.resolve_name(execution.engine.implementation).of(execution, recompute=False)
    with scope():
        return UserNetwork(settings, signature, engine, execution.engine.static_shapes, seed)


class _BuiltIn:
    def __init__(
        self,
        settings: ModelSettings,
        signature: Signature,
        execution: Execution,
        seed: int,
        scope: Scope,
    ) -> None:
        self._model = BuiltInModel(settings, signature)
        self._execution, self._dropout = execution, settings.dropout
        self._node_messages = settings.spec.node_messages
        self._engine: type[Engine] = pkgutil.resolve_name(execution.engine.implementation)
        arrays = self._model.initial_weights(np.random.default_rng(seed))
        # Broadcasting an empty variable among workers can crash TensorFlow, so no replica has one.
        self._empty = {name: value for name, value in arrays.items() if not value.size}
        self.variables: dict[str, tf.Variable] = {}
        for name, value in arrays.items():
            with nullcontext() if name in self._empty else scope():
                self.variables[name] = tf.Variable(value, name=name)
        self.trainable = self.variables

    def __call__(self, batch: Batch, activations: str, training: bool) -> Sequence[tf.Tensor]:
        real, n_nodes = None, tf.shape(batch.nodes)[0]
        if self._execution.engine.static_shapes:
            n_nodes = batch.nodes.shape[0]
            real = tf.range(batch.senders.shape[0]) < tf.reduce_sum(batch.n_edge[:-1])
        graph = GraphTensors(
            batch.nodes,
            batch.edge_features,
            Links((batch.receivers, batch.senders), n_nodes, real),
            Dropout(self._dropout if training else 0.0, batch.node_keys),
            invert=activations == "invert",
            n_node=batch.n_node,
        )
        if self._node_messages:
            neighbours = Neighbours(batch.message_mask, batch.degrees, batch.target_mask)
            graph = graph._replace(neighbours=neighbours)
        weights = {
            name: tf.convert_to_tensor(value)
            for name, value in (self.variables | self._empty).items()
        }
        engine = self._engine.of(self._execution, recompute=activations != "keep")
        return self._model(weights, graph, engine)


def read_variables(variables: Mapping[str, tf.Variable]) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in variables.items()}


def assign_variables(
    variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]
) -> None:
    wanted = {name: tuple(variable.shape) for name, variable in variables.items()}
    found = {name: value.shape for name, value in values.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise InputError(
                f"the checkpoint does not fit the model: {name} has shape {found.get(name)} "
                f"there and {wanted.get(name)} here"
            )
    for name, variable in variables.items():
        variable.assign(values[name])
