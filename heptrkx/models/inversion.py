"""Undoing couplings in TensorFlow's ops, so that a backward pass rebuilds each state from the next.

The native library's programs do the same by programs/gradients.py.
"""

from collections.abc import Callable
from typing import Any, cast

import tensorflow as tf

from heptrkx.engines.block import Operands, Results, Tensors, Weights
from heptrkx.engines.plain import PlainEngine, edge_gradient
from heptrkx.engines.tensor_engine import shaped_like
from heptrkx.models.coupling import OPTIONS, Coupling, CouplingContext, Half
from heptrkx.models.reversible import Pair, Stack


def inverse(
    coupling: Coupling, context: CouplingContext, half: Half, other: Half
) -> tuple[Half, Tensors]:
    """Return the half that `Coupling.forward` was given, and what that returned beside it."""
    sums = context.engine.sum(half.edges, context.links)
    nodes, of_nodes = _unmix(coupling, half.nodes, context.run(context.g(other, sums)))
    edges, of_edges = _unmix(coupling, half.edges, context.run(context.f(other)))
    return Half(nodes, edges), [*of_edges, *of_nodes]


def run_invertibly(stack: Stack, weights: Weights, state: Pair) -> Pair:
    """Both passes are loops, so one state is alive at a time and the graph is flat in depth."""
    layout = (weights, state)
    count = next(iter(weights.values())).shape[0]

    @tf.custom_gradient
    def run(*flat: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        weights, start = tf.nest.pack_sequence_as(layout, flat)

        def layer(index: tf.Tensor) -> Weights:
            return {name: tf.gather(value, index) for name, value in weights.items()}

        end = _repeat(count, lambda index, state: stack.advance(layer(index), index, state), start)

        def undo(done: tf.Tensor, carried: Any) -> Any:
            index = count - 1 - done
            state, d_state, d_layer = _retreat(stack, layer(index), index, *carried[:2])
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


def _retreat(
    stack: Stack, layer: Weights, index: Any, state: Pair, d: Pair
) -> tuple[Pair, Pair, Weights]:
    """Invert and differentiate one coupling: the earlier state, its gradient and the weights'."""
    (other, half), (d_other, d_half) = state, d
    context, dropout = stack.context(layer), stack.graph.dropout
    seen = other._replace(nodes=dropout(other.nodes, index))
    sums = context.engine.sum(half.edges, context.links)
    with tf.GradientTape() as tape:
        tape.watch([layer, seen])
        g, f = context.g(seen, sums), context.f(seen)
    nodes, d_nodes, d_g = _rewind(stack.coupling, context, g, half.nodes, Results(d_half.nodes))
    upstream = Results(d_half.edges, sums=d_g.inputs[1:])
    edges, d_edges, d_f = _rewind(stack.coupling, context, f, half.edges, upstream)
    d_seen, d_layer = tape.gradient(
        tf.nest.flatten([g, f]), (seen, layer), tf.nest.flatten([d_g, d_f]), "zero"
    )
    d_dropped = dropout(d_seen.nodes, index)  # dropout is its own transpose
    d_other = Half(d_other.nodes + d_dropped, d_other.edges + d_seen.edges)
    return (Half(nodes, edges), other), (Half(d_nodes, d_edges), d_other), d_layer


def _rewind(
    coupling: Coupling,
    context: CouplingContext,
    operands: Operands,
    changed: tf.Tensor,
    upstream: Results,
) -> tuple[tf.Tensor, tf.Tensor, Operands]:
    """Undo one `mix`: its input, that input's gradient, and the block's operands' gradients."""
    if not coupling.affine:
        engine, given = cast(PlainEngine, context.engine), operands._replace(base=[changed])
        before, d = engine.rewind(OPTIONS, given, context.links, upstream)
        return before, d.base[0], d._replace(base=())
    with tf.GradientTape() as tape:
        tape.watch(tf.nest.flatten(operands))
        change = context.run(operands)
        before = tf.stop_gradient(_unmix(coupling, changed, change)[0])
        tape.watch(before)
        again = coupling.mix(context, before, change)[0]
    d_again = edge_gradient(upstream, context.links)
    return before, *tape.gradient(again, (before, operands), d_again, "zero")


def _unmix(coupling: Coupling, values: tf.Tensor, change: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
    if not coupling.affine:
        return values - change, []
    shift, raw = tf.split(change, 2, axis=1)
    return (values - shift) * tf.exp(-coupling.scale_bound * tf.tanh(raw)), [raw]


def _repeat(count: int, body: Callable[[tf.Tensor, Any], Any], carried: Any) -> Any:
    def once(index: tf.Tensor, before: Any) -> tuple[tf.Tensor, Any]:
        after = body(index, before)
        shaped_like(tf.nest.flatten(after), tf.nest.flatten(before))
        return index + 1, after

    start = (tf.constant(0), carried)
    return tf.while_loop(lambda index, _: index < count, once, start, parallel_iterations=1)[1]
