"""A stack of couplings, whose backward pass can rebuild each state from the next."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from heptrkx.engines.block import Engine, Weights, shaped_like
from heptrkx.models.architecture import layer_weights
from heptrkx.models.coupling import Coupling, CouplingContext, Half
from heptrkx.models.graph_tensors import GraphTensors

Pair = tuple[Half, Half]  # the half that changes next, and the other


def run_couplings(
    coupling: Coupling,
    weights: Weights,
    halves: Sequence[Half],
    graph: GraphTensors,
    engine: Engine,
) -> Pair:
    """Apply the couplings stacked under `steps/`, to each half in turn."""
    stack = _Stack(coupling, graph, engine)
    state = halves[0], halves[1]
    if graph.invert:
        return stack.invertibly({k: v for k, v in weights.items() if k.startswith("steps/")}, state)
    for index, layer in enumerate(layer_weights(weights, "steps/")):
        state = stack.advance(layer, index, state)
    return state


class _Stack:
    def __init__(self, coupling: Coupling, graph: GraphTensors, engine: Engine) -> None:
        self._coupling, self._graph, self._engine = coupling, graph, engine

    def advance(self, layer: Weights, index: Any, state: Pair) -> Pair:
        half, other = state
        seen = other._replace(nodes=self._graph.dropout(other.nodes, index))
        return other, self._coupling.forward(self._context(layer), half, seen)[0]

    def retreat(self, layer: Weights, index: Any, state: Pair, d: Pair) -> tuple[Pair, Pair, Any]:
        (other, half), (d_other, d_half) = state, d
        seen = other._replace(nodes=self._graph.dropout(other.nodes, index))
        half, d_half, d_seen, d_layer = self._coupling.backward(
            self._context(layer), half, seen, d_half
        )
        d_nodes = self._graph.dropout(d_seen.nodes, index)  # dropout is its own transpose
        d_other = Half(d_other.nodes + d_nodes, d_other.edges + d_seen.edges)
        return (half, other), (d_half, d_other), d_layer

    def invertibly(self, weights: Weights, state: Pair) -> Pair:
        """Both passes are loops, so one state is alive at a time and the graph is flat in depth."""
        layout = (weights, state)
        count = next(iter(weights.values())).shape[0]

        @tf.custom_gradient
        def run(*flat: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
            weights, start = tf.nest.pack_sequence_as(layout, flat)

            def layer(index: tf.Tensor) -> Weights:
                return {name: tf.gather(value, index) for name, value in weights.items()}

            end = _repeat(
                count, lambda index, state: self.advance(layer(index), index, state), start
            )

            def undo(done: tf.Tensor, carried: Any) -> Any:
                index = count - 1 - done
                state, d_state, d_layer = self.retreat(layer(index), index, *carried[:2])
                d_weights = {
                    name: tf.tensor_scatter_nd_update(total, [[index]], d_layer[name][None])
                    for name, total in carried[2].items()
                }
                return state, d_state, d_weights

            def backward(*d_end: tf.Tensor) -> list[tf.Tensor]:
                d_state = tf.nest.pack_sequence_as(end, d_end)
                zeros = tf.nest.map_structure(tf.zeros_like, weights)
                _, d_start, d_weights = _repeat(count, undo, (end, d_state, zeros))
                return tf.nest.flatten((d_weights, d_start))

            return tf.nest.flatten(end), backward

        return tf.nest.pack_sequence_as(state, run(*tf.nest.flatten(layout)))

    def _context(self, layer: Weights) -> CouplingContext:
        return CouplingContext(layer, self._graph.links, self._engine)


def _repeat(count: int, body: Callable[[tf.Tensor, Any], Any], carried: Any) -> Any:
    def once(index: tf.Tensor, before: Any) -> tuple[tf.Tensor, Any]:
        after = body(index, before)
        shaped_like(tf.nest.flatten(after), tf.nest.flatten(before))
        return index + 1, after

    start = (tf.constant(0), carried)
    return tf.while_loop(lambda index, _: index < count, once, start, parallel_iterations=1)[1]
