"""Blocks in ordinary TensorFlow ops: the `tf` engine, and the `xla` engine once compiled."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from heptrkx.engines.block import (
    NORM_EPSILON,
    BlockOptions,
    Formula,
    Links,
    Operands,
    Results,
    Tensors,
)
from heptrkx.engines.hops import Hop, trimmed_hops
from heptrkx.engines.tensor_engine import TensorEngine, shaped_like
from heptrkx.planning.execution import Execution

CHUNK_ROWS = 4096  # on a CPU: a chunk's hidden values stay in cache
ACCELERATOR_CHUNK_ROWS = 131072  # enough rows to fill the device

_ROW_OPERANDS = ("inputs", "addend", "gathered", "base")
_WEIGHTS = tuple(name for name in Operands._fields if name not in _ROW_OPERANDS)


class PlainEngine(TensorEngine):
    def __init__(
        self, recompute: bool = False, dtype: tf.DType = tf.float32, chunk_rows: int = CHUNK_ROWS
    ) -> None:
        self.recompute, self._dtype, self._chunk_rows = recompute, dtype, chunk_rows

    @classmethod
    def of(cls, execution: Execution, recompute: bool) -> "PlainEngine":
        rows = CHUNK_ROWS if execution.device == "CPU" else ACCELERATOR_CHUNK_ROWS
        dtype = tf.bfloat16 if execution.precision == "bfloat16" else tf.float32
        return cls(recompute, dtype, rows)

    def project(self, values: tf.Tensor, weights: Tensors) -> Tensors:
        return [self._dot(values, matrix) for matrix in weights]

    def dense(
        self, inputs: Tensors, weights: Tensors, bias: tf.Tensor | None, fixed_inputs: bool = False
    ) -> tf.Tensor:
        total = tf.add_n(list(map(self._dot, inputs, weights)))
        return total if bias is None else tf.nn.relu(total + bias)

    def hops(self, links: Links, passed: tf.Tensor, needed: tf.Tensor, layers: int) -> list[Hop]:
        return trimmed_hops(links.ends, passed, needed, layers)

    def sum(self, values: tf.Tensor, links: Links) -> Tensors:
        return [sum_rows(values, end, links) for end in links.ends]

    def on_edges(self, formula: Formula, columns: Tensors, links: Links) -> tf.Tensor:
        rows = self.side_by_side(columns)  # a gather costs as much for a row as for one value
        ends = [tf.unstack(tf.transpose(tf.gather(rows, end))) for end in links.ends]
        return self.side_by_side(formula(*ends))

    def run(self, options: BlockOptions, operands: Operands, links: Links) -> Results:
        if self.recompute:
            out, *addend = self._in_chunks(options, operands, links)
        else:
            ends = zip(operands.gathered, links.ends, strict=False)
            rows = operands._replace(gathered=[take_rows(table, end) for table, end in ends])
            out, addend = self._rows(options, rows), list(operands.addend)
        scores = [tf.reduce_sum(out * head, axis=1) for head in operands.head]
        return Results(out, self.sum(out, links) if options.summed else (), scores, addend)

    def rewind(
        self, options: BlockOptions, operands: Operands, links: Links, upstream: Results
    ) -> tuple[tf.Tensor, Operands]:
        """Given a block's `out` as its `base`: the base it really had, and all gradients."""
        d_out = edge_gradient(upstream, links)
        (base,), gradients = self._backward(options, operands, links, Results(d_out), operands.base)
        return base, gradients

    def _dot(self, left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.cast(left, self._dtype) @ tf.cast(right, self._dtype), tf.float32)

    def _rows(self, options: BlockOptions, rows: Operands) -> tf.Tensor:
        """The block's `out`, where `gathered` has been gathered."""
        w1 = tf.split(rows.w1, [x.shape[1] for x in rows.inputs]) if rows.inputs else []
        terms = [*map(self._dot, rows.inputs, w1), *rows.addend, *rows.gathered]
        first = tf.nn.bias_add(tf.add_n(terms), rows.b1)
        active = first * tf.sigmoid(first) if options.activation == "silu" else tf.nn.relu(first)
        out = tf.nn.bias_add(self._dot(active, rows.w2), rows.b2)
        if options.finish == "relu":
            out = tf.nn.relu(out)
        elif options.finish == "norm":
            centred = out - tf.reduce_mean(out, axis=1, keepdims=True)
            variance = tf.reduce_mean(tf.square(centred), axis=1, keepdims=True)
            out = centred * tf.math.rsqrt(variance + NORM_EPSILON) * rows.norm[0] + rows.norm[1]
        for base in rows.inputs[:1] if options.residual else rows.base:
            out += base
        return out

    def _in_chunks(self, options: BlockOptions, operands: Operands, links: Links) -> Tensors:
        """`out` and the addend, by `_rows` in a loop, and by another in the backward pass.

        No optimiser merges two loops, so hidden values really are dropped in between.
        """
        operands = operands._replace(head=())

        @tf.custom_gradient
        def chunked(*flat: tf.Tensor) -> tuple[Tensors, Callable[..., Any]]:
            given = tf.nest.pack_sequence_as(operands, flat)

            def fill(rows: tf.Tensor, fresh: tf.Tensor, out: tf.Tensor) -> tf.Tensor:
                return _add_rows(out, rows, self._rows(options, _chunk(given, links, rows)) * fresh)

            def backward(d_out: tf.Tensor, *d_addend: tf.Tensor) -> list[tf.Tensor]:
                upstream = Results(d_out, addend=d_addend)
                return tf.nest.flatten(self._backward(options, given, links, upstream, ())[1])

            count = _row_count(given, links)
            zeros = _zeros_after([count, given.w2.shape[1]], [*given.gathered, *given.inputs])
            return [self._loop(count, fill, zeros), *given.addend], backward

        return chunked(*tf.nest.flatten(operands))

    def _backward(
        self,
        options: BlockOptions,
        operands: Operands,
        links: Links,
        upstream: Results,
        outs: Tensors,
    ) -> tuple[Tensors, Operands]:
        """`outs` less the block's own contribution, and the gradients, chunk by chunk."""
        d_out = tf.convert_to_tensor(upstream.out)
        own = operands._replace(base=())

        def step(rows: tf.Tensor, fresh: tf.Tensor, state: Any) -> Any:
            bases, totals = state
            chunk = _chunk(own, links, rows)
            with tf.GradientTape() as tape:
                tape.watch(tf.nest.flatten(chunk))
                out = self._rows(options, chunk)
            found = tape.gradient(out, chunk, tf.gather(d_out, rows) * fresh, "zero")
            ends = [tf.gather(end, rows) for end in links.ends] if own.gathered else []
            changes = {
                name: tf.nest.map_structure(tf.add, getattr(totals, name), getattr(found, name))
                for name in _WEIGHTS
            }
            for name, places in (
                ("inputs", [rows] * len(own.inputs)),
                ("addend", [rows]),
                ("gathered", ends),
            ):
                parts = map(_add_rows, getattr(totals, name), places, getattr(found, name))
                changes[name] = type(getattr(totals, name))(parts)
            return [_add_rows(base, rows, -out * fresh) for base in bases], totals._replace(
                **changes
            )

        zeros = tf.nest.map_structure(lambda x: _zeros_after(_shape(x), [d_out]), own)
        if upstream.addend:
            zeros = zeros._replace(addend=shaped_like(upstream.addend, own.addend))
        bases, totals = self._loop(_row_count(own, links), step, (list(outs), zeros))
        return bases, totals._replace(base=[d_out] if operands.base else ())

    def _loop(self, count: Any, body: Callable[..., Any], state: Any) -> Any:
        """`state = body(rows, fresh, state)` over chunks of one size, as XLA needs.

        The last chunk repeats the last row to fill up, and `fresh` [rows, 1] is 0 on the repeats.
        """
        size = self._chunk_rows
        if isinstance(count, int):
            size = -(-count // max(1, -(-count // size)))
        else:
            size = tf.minimum(count, size)

        def one(start: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
            rows = start + tf.range(size)
            fresh = tf.cast(rows < count, tf.float32)[:, None]
            changed = body(tf.minimum(rows, count - 1), fresh, state)
            for after, before in zip(*map(tf.nest.flatten, (changed, state)), strict=True):
                after.set_shape(before.shape)
            return start + size, changed

        return tf.while_loop(lambda at, _: at < count, one, (0, state), parallel_iterations=1)[1]


def edge_gradient(upstream: Results, links: Links) -> tf.Tensor:
    """The whole gradient of a block's `out`: its own, and what comes through its sums."""
    total = upstream.out
    for d_sum, end in zip(upstream.sums, links.ends, strict=False):
        spread = tf.gather(d_sum, end)
        total += spread if links.real is None else tf.where(links.real[:, None], spread, 0.0)
    return total


def take_rows(table: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather` with a dense gradient."""

    @tf.custom_gradient
    def take(table: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        count = _shape(table)[0]
        return tf.gather(table, rows), lambda d: tf.math.unsorted_segment_sum(d, rows, count)

    return take(table)


def sum_rows(values: tf.Tensor, nodes: tf.Tensor, links: Links) -> tf.Tensor:
    """Each real edge's values added to its entry of `nodes`."""

    @tf.custom_gradient
    def add(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def backward(d: tf.Tensor) -> tf.Tensor:
            spread = tf.gather(d, nodes)
            return spread if links.real is None else tf.where(links.real[:, None], spread, 0.0)

        segments = nodes if links.real is None else tf.where(links.real, nodes, -1)  # -1: nowhere
        return tf.math.unsorted_segment_sum(values, segments, links.n_nodes), backward

    return add(values)


def _chunk(operands: Operands, links: Links, rows: tf.Tensor) -> Operands:
    def take(tensors: Tensors) -> Tensors:
        return [tf.gather(tensor, rows) for tensor in tensors]

    ends = take(links.ends) if operands.gathered else []
    return operands._replace(
        inputs=take(operands.inputs),
        addend=take(operands.addend),
        base=take(operands.base),
        gathered=list(map(tf.gather, operands.gathered, ends)),
    )


def _add_rows(total: tf.Tensor, rows: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_add(total, rows[:, None], values)  # in place


def _zeros_after(shape: list[Any], needed: Tensors) -> tf.Tensor:
    """Zeros that depend on data, so that the runtime cannot make every step's at the start."""
    return tf.fill(shape, tf.reduce_sum(needed[0][:1]) * 0)


def _shape(tensor: tf.Tensor) -> list[Any]:
    return [tf.shape(tensor)[i] if size is None else size for i, size in enumerate(tensor.shape)]


def _row_count(operands: Operands, links: Links) -> Any:
    return _shape(operands.inputs[0] if operands.inputs else links.ends[0])[0]
