"""A user's own Sonnet module over `graph_nets.graphs.GraphsTuple`. docs/models.md has the rules."""

import inspect
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from heptrkx.errors import InputError
from heptrkx.graph import EventGraph, Signature
from heptrkx.loading.batch import Batch, Layout, assemble
from heptrkx.loading.subgraph import Subgraph
from heptrkx.settings.sections import ModelSettings
from heptrkx.system.user_code import import_subclass

log = logging.getLogger(__name__)


class UserNetwork:
    def __init__(
        self, settings: ModelSettings, signature: Signature, padded: bool, seed: int
    ) -> None:
        self._name, self._hops, self._padded = settings.name, settings.steps, padded
        self._node_outputs = signature.node_outputs
        tf.random.set_seed(seed)
        try:
            self._module = self._construct(settings)
            self._check_output(signature)  # the first call makes the variables
            found = self._module.variables
        except InputError as error:
            raise InputError(f"model.name {self._name}: {error}") from None
        except Exception as error:  # the user's code may raise anything
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"model.name {self._name}: cannot build it: {cause}") from error
        self.variables = {f"{at}/{v.name.removesuffix(':0')}": v for at, v in enumerate(found)}
        if not any(variable.trainable for variable in found):
            raise InputError(f"model.name {self._name}: has no trainable variables")

    def _construct(self, settings: ModelSettings) -> Any:
        kind = import_subclass(self._name, tf.Module, "a subclass of snt.Module or tf.Module")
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

        n_node, n_edge = (n if padded else n[:-1] for n in (batch.n_node, batch.n_edge))
        edges = batch.edge_features
        if not edges.shape[1]:
            edges = tf.zeros_like(batch.senders, tf.float32)[:, None]
        graph = GraphsTuple(
            nodes=batch.nodes,
            edges=edges,
            senders=batch.senders,
            receivers=batch.receivers,
            globals=tf.zeros_like(n_node, tf.float32)[:, None],
            n_node=n_node,
            n_edge=n_edge,
        )
        offered = {"is_training": training, "num_processing_steps": self._hops}
        wanted = _call_parameters(type(self._module))
        result = self._module(
            graph, **{k: v for k, v in offered.items() if k in wanted and v is not None}
        )
        several = isinstance(result, list | tuple) and not isinstance(result, GraphsTuple)
        field = "nodes" if self._node_outputs else "edges"
        outputs = result if several else [result]
        return [getattr(x, field) if isinstance(x, GraphsTuple) else x for x in outputs]


def _call_parameters(kind: Any) -> set[str]:
    """Modules built on graph_nets' own base class take their arguments in `_build`."""
    return set(inspect.signature(getattr(kind, "_build", kind.__call__)).parameters)


def try_user_module(settings: ModelSettings, signature: Signature) -> None:
    """Say what is imported, and build it once for its errors."""
    log.info("importing %s, for model.name=%s", settings.name.partition(":")[0], settings.name)
    UserNetwork(settings, signature, padded=False, seed=0)
