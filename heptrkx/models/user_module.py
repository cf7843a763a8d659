"""A user's own Sonnet or Keras module over a GraphsTuple. docs/models.md has the rules."""

import functools
import inspect
import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from heptrkx.engines.block import Engine
from heptrkx.engines.plain import PlainEngine
from heptrkx.errors import InputError
from heptrkx.event.graph import EventGraph, Signature
from heptrkx.loading.batch import Batch, Layout, assemble
from heptrkx.loading.subgraph import Subgraph
from heptrkx.models.surroundings import surrounded_by
from heptrkx.models.user_variables import is_keras, recording_variables, variables_of
from heptrkx.settings.sections import ModelSettings
from heptrkx.system.user_code import import_checked, users_errors

log = logging.getLogger(__name__)


class UserNetwork:
    def __init__(
        self, settings: ModelSettings, signature: Signature, engine: Engine, padded: bool, seed: int
    ) -> None:
        self._name, self._hops, self._padded = settings.name, settings.steps, padded
        self._signature, self._engine = signature, engine
        self._node_outputs = signature.node_outputs
        with users_errors("model.name", self._name), _keeping_random_state():
            with recording_variables() as made, surrounded_by(engine, signature):
                self._module = self._construct(settings, seed)
                self._check_output(signature)  # the first call makes the variables
            self.variables, self.trainable = variables_of(self._module, made)
        if not self.trainable:
            raise InputError(f"model.name {self._name}: has no trainable variables")

    def _construct(self, settings: ModelSettings, seed: int) -> Any:
        kind = _class_named(self._name)
        tf.random.set_seed(seed)
        random.seed(seed)  # Keras draws each layer's seed from here
        options = dict(settings.options)
        if settings.hidden is not None:
            options["hidden"] = settings.hidden
        if settings.steps is not None and "num_processing_steps" not in _call_parameters(kind):
            options["steps"] = settings.steps
        if self._node_outputs and "classes" in inspect.signature(kind.__init__).parameters:
            options["classes"] = self._node_outputs
        return kind(**options)

    def _check_output(self, signature: Signature) -> None:
        rng = np.random.default_rng(0)
        probe = EventGraph(
            rng.random((3, signature.node_features)),
            np.array([0, 1, 2, 0, 1]),
            np.array([1, 2, 0, 2, 0]),
            edge_features=rng.random((5, signature.edge_features)),
        )
        layout = Layout(signature.node_features, signature.edge_features, graphs=1)
        batch = assemble([Subgraph(probe, np.zeros(5), np.ones(5))], layout, None)
        shapes, rule = [[5], [5, 1]], "one logit an edge, but for 5 edges"
        if self._node_outputs:
            shapes, rule = (
                [[3, self._node_outputs]],
                f"{self._node_outputs} logits a node, but for 3 nodes",
            )
        for output in self._outputs(tf.nest.map_structure(tf.constant, batch), False, True):
            if getattr(output, "shape", None) not in shapes:
                raise InputError(
                    f"must return {rule} gave {getattr(output, 'shape', type(output).__name__)}"
                )

    def __call__(self, batch: Batch, activations: str, training: bool) -> Sequence[tf.Tensor]:
        outputs = self._outputs(batch, self._padded, training)
        return outputs if self._node_outputs else [tf.reshape(x, [-1]) for x in outputs]

    def _outputs(self, batch: Batch, padded: bool, training: bool) -> list[Any]:
        from graph_nets.graphs import GraphsTuple

        graph = graphs_tuple(batch, padded)
        offered = {"is_training": training, "num_processing_steps": self._hops}
        if is_keras(type(self._module)):
            graph, offered["training"] = _tuple_for_keras()(*graph), training
        wanted = _call_parameters(type(self._module))
        options = {k: v for k, v in offered.items() if k in wanted and v is not None}
        with surrounded_by(self._engine, self._signature):
            result = self._module(graph, **options)
        several = isinstance(result, list | tuple) and not isinstance(result, GraphsTuple)
        field = "nodes" if self._node_outputs else "edges"
        outputs = result if several else [result]
        return [getattr(x, field) if isinstance(x, GraphsTuple) else x for x in outputs]


def _class_named(name: str) -> Any:
    def is_module(found: Any) -> bool:
        return isinstance(found, type) and (issubclass(found, tf.Module) or is_keras(found))

    wanted = "a subclass of snt.Module or tf.Module, or of keras.Model"
    return import_checked(name, is_module, wanted)


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    """The caller's own draws, as in a search over settings, must not repeat after each run."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def graphs_tuple(batch: Batch, padded: bool) -> Any:
    """Of a batch of tensors. Where there are no features, there is one zero."""
    from graph_nets.graphs import GraphsTuple

    n_node, n_edge = (n if padded else n[:-1] for n in (batch.n_node, batch.n_edge))
    edges = batch.edge_features
    if not edges.shape[1]:
        edges = tf.zeros_like(batch.senders, tf.float32)[:, None]
    return GraphsTuple(
        nodes=batch.nodes,
        edges=edges,
        senders=batch.senders,
        receivers=batch.receivers,
        globals=tf.zeros_like(n_node, tf.float32)[:, None],
        n_node=n_node,
        n_edge=n_edge,
    )


@functools.cache
def _tuple_for_keras() -> type:
    """Keras rebuilds its inputs with None in every field, which a GraphsTuple refuses."""
    from graph_nets import graphs

    class GraphsTuple(graphs.GraphsTuple):
        def __init__(self, *fields: Any, **named: Any) -> None:
            """The tuple is made by `__new__`."""

    return GraphsTuple


def _call_parameters(kind: Any) -> set[str]:
    """Modules built on graph_nets' own base class take their arguments in `_build`."""
    if is_keras(kind):  # which hands `training` on to its layers, whether or not `call` takes it
        return {"training", *inspect.signature(kind.call).parameters}
    return set(inspect.signature(getattr(kind, "_build", kind.__call__)).parameters)


def import_user_module(name: str) -> None:
    """Say what is imported, and import it for its errors."""
    log.info("importing %s, for model.name=%s", name.partition(":")[0], name)
    with users_errors("model.name", name), _keeping_random_state():
        _class_named(name)


def try_user_module(settings: ModelSettings, signature: Signature) -> None:
    """Build it once for its errors."""
    import_user_module(settings.name)
    UserNetwork(settings, signature, PlainEngine(), padded=False, seed=0)
