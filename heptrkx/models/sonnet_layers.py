"""The parts of the default model as Sonnet modules over a GraphsTuple, for `heptrkx.layers`."""

from typing import Any, Literal

import numpy as np
import sonnet as snt
import tensorflow as tf

from heptrkx.engines.block import BlockOptions, Operands, Weights, at_ends
from heptrkx.errors import InputError
from heptrkx.event.graph import Frame, Signature
from heptrkx.models.canonical import canonical
from heptrkx.models.features import derive
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.positions import standard_signature
from heptrkx.models.surroundings import fastest_engine, links_of, of_the_run
from heptrkx.models.weights import Arrays, perceptron

_as_written = tf.autograph.experimental.do_not_convert  # within a user's tf.function
_NORMED = BlockOptions("silu", "norm")


class GeometricFeatures(snt.Module):
    """Derives the default model's inputs from the hits' positions. It has no weights.

    Nodes [N, F] stay [N, F], with r, z and eta in place of the three coordinates. Edges become
    [E, 9 + Fe]: slopes, z0 and the like, then the data's own. Each edge is turned to point outwards
    and keeps its row, so the scores do not depend on how the files wrote it.

    Args:
        coordinates: where the positions are among the node features. `auto` is what the run has
            found, so outside `train` give a `Coordinates` or a `Cartesian`.
    """

    def __init__(
        self, coordinates: Frame | Literal["auto"] = "auto", name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._coordinates = coordinates

    @_as_written
    def __call__(self, graph: Any) -> Any:
        nodes, engine = _state(graph.nodes, "nodes"), fastest_engine()
        signature = self._signature(nodes.shape[1])
        edges = _state(graph.edges, "edges") if signature.edge_features else tf.zeros([0, 0])
        turned = canonical(GraphTensors(nodes, edges, links_of(graph)), signature, engine)
        nodes, edges = derive(turned, standard_signature(signature), engine)
        if not signature.edge_features and not of_the_run() and graph.edges is not None:
            edges = tf.concat([edges, _state(graph.edges, "edges")], axis=1)
        receivers, senders = turned.links.ends
        return graph.replace(nodes=nodes, edges=edges, receivers=receivers, senders=senders)

    def _signature(self, node_features: int) -> Signature:
        run = of_the_run()
        signature = run.signature if run else Signature(node_features, 0, None)
        if not isinstance(self._coordinates, str):
            signature = signature._replace(coordinates=self._coordinates)
        if signature.coordinates is None:
            remedy = "set data.coordinates" if run else "give it heptrkx.Coordinates(...)"
            raise InputError(f"GeometricFeatures does not know where the hits are; {remedy}")
        return signature._replace(standard_units=True, turns_edges=True)


class _Layer(snt.Module):
    """Its weights are made on the first call, from TensorFlow's global seed."""

    def __init__(self, hidden: int = 32, name: str | None = None) -> None:
        super().__init__(name=name)
        if isinstance(hidden, bool) or not isinstance(hidden, int) or hidden < 1:
            raise InputError(f"hidden is {hidden!r}, but must be a whole number from 1")
        self._hidden = hidden
        self._widths: tuple[int, int] | None = None
        self._variables: dict[str, tf.Variable] = {}

    def _first_weights(self, rng: np.random.Generator, nodes: int, edges: int) -> Arrays:
        raise NotImplementedError

    def _read(self, graph: Any) -> tuple[Weights, tf.Tensor, tf.Tensor]:
        """Its weights, and the graph's nodes and edges."""
        nodes, edges = _state(graph.nodes, "nodes"), _state(graph.edges, "edges")
        widths = nodes.shape[1], edges.shape[1]
        if self._widths is None:
            with tf.init_scope():
                seed = tf.random.uniform([2], maxval=2**31, dtype=tf.int64).numpy()
            arrays = self._first_weights(np.random.default_rng(seed), *widths)
            self._variables = {name: tf.Variable(x, name=name) for name, x in arrays.items()}
            self._widths = widths
        if widths != self._widths:
            raise InputError(
                f"{self.name} was first called with nodes and edges of widths {self._widths}, "
                f"and now with {widths}"
            )
        return {k: tf.convert_to_tensor(v) for k, v in self._variables.items()}, nodes, edges


class Encoder(_Layer):
    """Nodes [N, any] and edges [E, any] to [rows, hidden], by perceptrons with a LayerNorm."""

    def _first_weights(self, rng: np.random.Generator, nodes: int, edges: int) -> Arrays:
        upper = self._hidden, self._hidden
        of_nodes = perceptron(rng, "node", (nodes, *upper), norm=True)
        return of_nodes | perceptron(rng, "edge", (edges, *upper), norm=True)

    @_as_written
    def __call__(self, graph: Any) -> Any:
        (weights, nodes, edges), engine, links = (
            self._read(graph),
            fastest_engine(),
            links_of(graph),
        )
        return graph.replace(
            nodes=engine.run(_NORMED, Operands.of(weights, "node", [nodes]), links).out,
            edges=engine.run(_NORMED, Operands.of(weights, "edge", [edges]), links).out,
        )


class InteractionStep(_Layer):
    """One hop of the default model: nodes [N, any] and edges [E, any] to [rows, hidden].

    Each edge is updated from itself and its two ends. Each node is then updated from itself and
    the sums of its incoming and of its outgoing edges. A state that is already `hidden` wide gets
    its update added, as a residual.
    """

    def _first_weights(self, rng: np.random.Generator, nodes: int, edges: int) -> Arrays:
        w = self._hidden
        of_edges = perceptron(rng, "edge", (edges, w, w), norm=True, receiver=nodes, sender=nodes)
        return of_edges | perceptron(rng, "node", (nodes + 2 * w, w, w), norm=True)

    @_as_written
    def __call__(self, graph: Any) -> Any:
        (weights, nodes, edges), engine, links = (
            self._read(graph),
            fastest_engine(),
            links_of(graph),
        )
        gathered = at_ends(engine, weights, "edge", nodes)
        options = _NORMED._replace(residual=edges.shape[1] == self._hidden, summed=True)
        update = Operands.of(weights, "edge", [edges], gathered=gathered)
        edges, sums, *_ = engine.run(options, update, links)
        options = _NORMED._replace(residual=nodes.shape[1] == self._hidden)
        nodes = engine.run(options, Operands.of(weights, "node", [nodes, *sums]), links).out
        return graph.replace(nodes=nodes, edges=edges)


class EdgeScorer(_Layer):
    """Nodes [N, any] and edges [E, any] to logits [E], from each edge and its two ends."""

    def _first_weights(self, rng: np.random.Generator, nodes: int, edges: int) -> Arrays:
        return perceptron(rng, "score", (edges, self._hidden, 1), receiver=nodes, sender=nodes)

    @_as_written
    def __call__(self, graph: Any) -> tf.Tensor:
        (weights, nodes, edges), engine = self._read(graph), fastest_engine()
        gathered = at_ends(engine, weights, "score", nodes)
        score = Operands.of(weights, "score", [edges], gathered=gathered)
        return tf.squeeze(engine.run(BlockOptions("silu", "linear"), score, links_of(graph)).out, 1)


def _state(values: Any, what: str) -> tf.Tensor:
    if values is None:
        raise InputError(f"the graph's {what} are None; give at least one feature, such as zeros")
    values = tf.cast(values, tf.float32)
    if values.shape.rank != 2 or not values.shape[1]:
        raise InputError(f"{what} have shape {values.shape}, but need [rows, a fixed width]")
    return values
