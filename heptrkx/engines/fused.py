"""Blocks on the fused op."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from heptrkx.engines.block import (
    Arrangement,
    BlockOptions,
    Formula,
    Links,
    Operands,
    Permutation,
    Results,
    Tensors,
    shaped_like,
)
from heptrkx.engines.formula import as_attributes
from heptrkx.engines.fused_hops import fused_hops
from heptrkx.engines.hops import Hop
from heptrkx.errors import InputError
from heptrkx.planning.execution import Execution
from heptrkx.system import native
from heptrkx.system.compiler import load_target


class OpLibrary(NamedTuple):
    path: str
    ops: Any
    c_functions: Any


@functools.cache
def op_library() -> OpLibrary:
    """Load the ops, which are compiled against the installed TensorFlow if need be."""

    def load(path: str) -> OpLibrary:
        try:
            return OpLibrary(path, tf.load_op_library(path), native.interface().dlopen(path))
        except tf.errors.OpError as error:
            raise OSError(error.message) from None

    flags = tf.sysconfig.get_compile_flags()
    options = {
        "TENSORFLOW_COMPILE_FLAGS": flags,
        "TENSORFLOW_ABI": [flag for flag in flags if flag.startswith("-D_GLIBCXX")],
        "TENSORFLOW_LINK_FLAGS": tf.sysconfig.get_link_flags(),
    }
    version = tf.__version__, tf.__git_version__
    return load_target("heptrkx_op", "the fused op", load, options, version)


def limit_this_thread(threads: int) -> None:
    """Ops that the calling thread runs from now on use no more threads than this."""
    native.call("limit_threads", threads, within=op_library().c_functions)


def bfloat16_method() -> str:
    """What multiplies in that type here: AMX, AVX512-BF16 or emulation."""
    if not (name := native.call("bfloat16_method", within=op_library().c_functions)):
        raise InputError("the fused op's products in bfloat16 fail their check on this CPU")
    return native.interface().string(name).decode()


class FusedEngine:
    def __init__(self, recompute: bool = False, precision: str = "float32") -> None:
        self.recompute, self._precision, self._ops = recompute, precision, op_library().ops

    @classmethod
    def of(cls, execution: Execution, recompute: bool) -> "FusedEngine":
        return cls(recompute, execution.precision)

    def project(self, values: tf.Tensor, weights: Tensors) -> Tensors:
        @tf.custom_gradient
        def fused(values: tf.Tensor, *weights: tf.Tensor) -> tuple[Tensors, Callable[..., Any]]:
            def backward(*d_outs: tf.Tensor) -> Tensors:
                d_values, d_weights = self._ops.heptrkx_project_grad(
                    values, weights, d_outs, precision=self._precision
                )
                return shaped_like([d_values, *d_weights], [values, *weights])

            outs = self._ops.heptrkx_project(values, weights, precision=self._precision)
            for out, matrix in zip(outs, weights, strict=True):
                out.set_shape([values.shape[0], matrix.shape[1]])
            return outs, backward

        return fused(values, *weights)

    def dense(
        self, inputs: Tensors, weights: Tensors, bias: tf.Tensor | None, fixed_inputs: bool = False
    ) -> tf.Tensor:
        parts, fixed = len(inputs), len(inputs) * fixed_inputs

        @tf.custom_gradient
        def fused(*flat: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            factors, biases = (flat[:parts], flat[parts : 2 * parts]), flat[2 * parts :]
            out = self._ops.heptrkx_dense(*factors, biases, precision=self._precision)
            out.set_shape([inputs[0].shape[0], weights[0].shape[1]])

            def backward(d_out: tf.Tensor) -> Tensors:
                found = self._ops.heptrkx_dense_grad(
                    *(*factors, [out] * len(biases), d_out),
                    precision=self._precision,
                    d_inputs_parts=parts - fixed,
                )
                return [None] * fixed + shaped_like(tf.nest.flatten(found), flat[fixed:])

            return out, backward

        return fused(*inputs, *weights, *([] if bias is None else [bias]))

    def hops(self, links: Links, passed: tf.Tensor, needed: tf.Tensor, layers: int) -> list[Hop]:
        return fused_hops(self._ops, links, passed, needed, layers)

    def sum(self, values: tf.Tensor, links: Links) -> Tensors:
        @tf.custom_gradient
        def fused(values: tf.Tensor) -> tuple[Tensors, Callable[..., Any]]:
            sums = self._ops.heptrkx_sum(values, links.ends, links.n_nodes)
            for total in sums:
                total.set_shape([None, values.shape[1]])
            return sums, lambda *d_sums: tf.add_n(list(map(tf.gather, d_sums, links.ends)))

        return fused(values)

    def on_edges(self, formula: Formula, columns: Tensors, links: Links) -> tf.Tensor:
        attributes = as_attributes(formula, len(columns))
        out = self._ops.heptrkx_formula(columns, links.ends, links.n_nodes, **attributes)
        out.set_shape([None, len(attributes["results"])])
        return out

    def arrange(self, links: Links, angles: Tensors, n_node: tf.Tensor) -> Arrangement:
        found = self._ops.heptrkx_arrange(links.ends, links.n_nodes, angles, n_node)
        for indices in tf.nest.flatten(found):
            indices.set_shape([None])
        return Arrangement(
            links._replace(ends=tuple(found.new_ends)),
            Permutation(found.node_rows, found.node_places),
            Permutation(found.edge_rows, found.edge_places),
        )

    def run(self, options: BlockOptions, operands: Operands, links: Links) -> Results:
        assert links.real is None, "the fused op takes no padding"

        @tf.custom_gradient
        def fused(*flat: tf.Tensor) -> tuple[Tensors, Callable[..., Any]]:
            given = tf.nest.pack_sequence_as(operands, flat)
            results, kept = self._forward(options, given, links)

            def backward(*upstream: tf.Tensor) -> Tensors:
                d_results = tf.nest.pack_sequence_as(layout, upstream)
                return tf.nest.flatten(self._backward(options, given, links, d_results, kept)[1])

            return tf.nest.flatten(results), backward

        layout = Results(
            0,
            [0, 0] if options.summed else [],
            [0] * len(operands.head),
            [0] * len(operands.addend),
        )
        return tf.nest.pack_sequence_as(layout, fused(*tf.nest.flatten(operands)))

    def rewind(
        self, options: BlockOptions, operands: Operands, links: Links, upstream: Results
    ) -> tuple[tf.Tensor, Operands]:
        rewound, gradients = self._backward(options, operands, links, upstream, [], rewind=True)
        return shaped_like(rewound, operands.base)[0], gradients

    def _forward(
        self, options: BlockOptions, operands: Operands, links: Links
    ) -> tuple[Results, Tensors]:
        kept_parts = 2 if options.finish == "norm" else 1
        out, sums, scores, kept = self._ops.heptrkx_block(
            **_arguments(
                options, operands, links, linked=bool(options.summed or operands.gathered)
            ),
            precision=self._precision,
            sums_parts=2 if options.summed else 0,
            scores_parts=len(operands.head),
            kept_parts=0 if self.recompute else kept_parts,
        )
        for tensor in (out, *sums):
            tensor.set_shape([None, operands.w2.shape[1]])
        for tensor in scores:
            tensor.set_shape([None])
        if kept and options.finish == "relu":
            kept = [*kept, out]
        return Results(out, sums, scores, operands.addend), kept

    def _backward(
        self,
        options: BlockOptions,
        operands: Operands,
        links: Links,
        upstream: Results,
        kept: Tensors,
        rewind: bool = False,
    ) -> tuple[Tensors, Operands]:
        # What the op is not given, the forward pass need not keep.
        needed = operands if rewind else operands._replace(base=())
        if kept:
            needed = needed._replace(addend=(), gathered=())
        learning = operands._replace(inputs=()) if options.fixed_inputs else operands
        d = self._ops.heptrkx_block_grad(
            **_arguments(options, needed, links, linked=bool(upstream.sums or operands.gathered)),
            d_out=upstream.out,
            d_sums=upstream.sums,
            d_scores=upstream.scores,
            d_addend_so_far=upstream.addend,
            kept=kept,
            precision=self._precision,
            d_inputs_parts=len(learning.inputs),
            d_addend_parts=len(operands.addend),
            d_gathered_parts=len(operands.gathered),
            d_base_parts=len(operands.base),
            rewound_parts=int(rewind),
        )
        flat = tf.nest.flatten([getattr(d, f"d_{name}") for name in Operands._fields])
        gradients = [None] * (len(operands.inputs) - len(learning.inputs))
        gradients += shaped_like(flat, tf.nest.flatten(learning))
        return d.rewound, tf.nest.pack_sequence_as(operands, gradients)


def _arguments(
    options: BlockOptions, operands: Operands, links: Links, linked: bool
) -> dict[str, Any]:
    return operands._asdict() | {
        "ends": links.ends if linked else [],
        "nodes": links.n_nodes,
        "activation": options.activation,
        "finish": options.finish,
        "residual": options.residual,
    }
