"""How each TensorFlow op is written in ONNX. A rule raises Unsupported for a form that it lacks.

A sum into nodes is ScatterElements with a reduction. It must not be ScatterND, whose threads in
onnxruntime race where indices repeat.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from heptrkx.exporting.onnx_nodes import OnnxGraph, onnx_type

_SAME = "Abs Cos Elu Equal Erf Exp Floor Greater Less Log Mul Neg Pow Reciprocal Relu Selu Sigmoid"
_SAME += " Sign Sin Softmax Softplus Softsign Sqrt Sub Tanh"
RENAMED = {name: name for name in _SAME.split()}
RENAMED |= {"AddV2": "Add", "AddN": "Sum", "BiasAdd": "Add", "Maximum": "Max", "RealDiv": "Div"}
RENAMED |= {"LogicalAnd": "And", "LogicalOr": "Or", "SelectV2": "Where"}
RENAMED |= {"GreaterEqual": "GreaterOrEqual", "LessEqual": "LessOrEqual", "LogicalNot": "Not"}
RENAMED |= {"Add": "Add", "Minimum": "Min"}
_END = 2**62


class Unsupported(Exception):
    """Its text is the form of the op, such as `with a stride`."""


def _own_type(op: tf.Operation) -> Any:
    return op.outputs[0].dtype.as_numpy_dtype


def _static(op: tf.Operation, at: int) -> Any:
    if (value := tf.get_static_value(op.inputs[at])) is None:
        raise Unsupported("with bounds or axes that are not constants")
    return value.tolist()


def _split(g: OnnxGraph, op: tf.Operation, x: str, axis: int) -> list[str]:
    if any(tensor.shape[axis] is None for tensor in op.outputs):
        raise Unsupported("along an axis of free size")
    ends = np.cumsum([0, *(tensor.shape[axis] for tensor in op.outputs)]).tolist()
    return [g.slice(x, start, end, axis) for start, end in itertools.pairwise(ends)]


def _unpack(g: OnnxGraph, op: tf.Operation, x: str) -> list[str]:
    axis = op.get_attr("axis")
    return [g.squeeze(g.slice(x, at, at + 1, axis), [axis]) for at in range(len(op.outputs))]


def _subscript(g: OnnxGraph, op: tf.Operation, x: str, *_: str) -> str:
    """Integers, None, an ellipsis, and slices without a stride."""
    if set(_static(op, 3)) != {1}:
        raise Unsupported("with a stride")
    skipped = 0  # axes that an ellipsis stands for, past its own place
    dropped: list[int] = []
    added: list[int] = []
    for at, (start, end) in enumerate(zip(_static(op, 1), _static(op, 2), strict=True)):
        new, single, from_start, to_end = (
            op.get_attr(f"{mask}_mask") >> at & 1
            for mask in ("new_axis", "shrink_axis", "begin", "end")
        )
        axis = at + skipped - len(added)
        if op.get_attr("ellipsis_mask") >> at & 1:
            named = len(_static(op, 1)) - op.get_attr("new_axis_mask").bit_count()
            skipped = op.inputs[0].shape.rank - named
        elif new:
            added.append(at + skipped - len(dropped))
        elif single:
            x = g.slice(x, start, start + 1 or _END, axis)
            dropped.append(axis)
        elif not (from_start and to_end):
            x = g.slice(x, 0 if from_start else start, _END if to_end else end, axis)
    return g.unsqueeze(g.squeeze(x, dropped), added)


def _atan2(g: OnnxGraph, op: tf.Operation, y: str, x: str) -> str:
    zero, pi = (g.constant(value, np.float32) for value in (0, np.pi))
    angle = g.add(
        "Atan",
        g.add("Div", y, g.add("Where", g.add("Equal", x, zero), g.constant(1e-30, np.float32), x)),
    )
    half_turn = g.add("Where", g.add("Less", y, zero), g.add("Neg", pi), pi)
    return g.add("Where", g.add("Less", x, zero), g.add("Add", angle, half_turn), angle)


def _reduce(kind: str) -> Callable[..., str]:
    def rule(g: OnnxGraph, op: tf.Operation, x: str, _: str) -> str:
        axes = g.constant(np.ravel(_static(op, 1)))
        return g.add(kind, x, axes, keepdims=int(op.get_attr("keep_dims")))

    return rule


def _segments(reduction: str, empty: float) -> Callable[..., str]:
    def rule(g: OnnxGraph, op: tf.Operation, values: str, rows: str, count: str) -> str:
        if op.inputs[0].shape.rank != 2 or op.inputs[0].shape[1] is None:
            raise Unsupported("of anything but [rows, a fixed width]")
        width = g.constant([op.inputs[0].shape[1]])
        shape = g.add("Concat", g.unsqueeze(g.int64(count), [0]), width, axis=0)
        start = g.add("Expand", g.constant(empty, np.float32), shape)
        places = g.add("Expand", g.unsqueeze(rows, [1]), g.add("Shape", values))
        return g.add("ScatterElements", start, places, values, axis=0, reduction=reduction)

    return rule


def _matmul(g: OnnxGraph, op: tf.Operation, *sides: str) -> str:
    turned = op.get_attr("transpose_a"), op.get_attr("transpose_b")
    pairs = zip(sides, turned, strict=True)
    return g.add("MatMul", *(g.add("Transpose", x) if turn else x for x, turn in pairs))


def _gather(g: OnnxGraph, op: tf.Operation, x: str, rows: str, _: str) -> str:
    if op.get_attr("batch_dims"):
        raise Unsupported("with batch_dims")
    return g.add("Gather", x, rows, axis=_static(op, 2))


def _squeeze(g: OnnxGraph, op: tf.Operation, x: str) -> str:
    ones = [at for at, size in enumerate(op.inputs[0].shape) if size == 1]
    return g.squeeze(x, op.get_attr("squeeze_dims") or ones)


RULES: dict[str, Callable[..., str | Sequence[str]]] = {
    "Atan2": _atan2,
    "BroadcastTo": lambda g, op, x, shape: g.add("Expand", x, g.int64(shape)),
    "Cast": lambda g, op, x: g.add("Cast", x, to=onnx_type(_own_type(op))),
    "ConcatV2": lambda g, op, *xs: g.add("Concat", *xs[:-1], axis=_static(op, -1)),
    "Const": lambda g, op: g.constant(tf.make_ndarray(op.get_attr("value")), _own_type(op)),
    "EnsureShape": lambda g, op, x: x,
    "Erfc": lambda g, op, x: g.add("Sub", g.constant(1, np.float32), g.add("Erf", x)),
    "ExpandDims": lambda g, op, x, _: g.unsqueeze(x, np.ravel(_static(op, 1)).tolist()),
    "Fill": lambda g, op, shape, value: g.add("Expand", value, g.int64(shape)),
    "GatherV2": _gather,
    "Identity": lambda g, op, x: x,
    "IdentityN": lambda g, op, *xs: xs,
    "LeakyRelu": lambda g, op, x: g.add("LeakyRelu", x, alpha=op.get_attr("alpha")),
    "MatMul": _matmul,
    "Max": _reduce("ReduceMax"),
    "Mean": _reduce("ReduceMean"),
    "Min": _reduce("ReduceMin"),
    "OnesLike": lambda g, op, x: g.add("Expand", g.constant(1, _own_type(op)), g.add("Shape", x)),
    "Pack": lambda g, op, *xs: g.add(
        "Concat", *(g.unsqueeze(x, [op.get_attr("axis")]) for x in xs), axis=op.get_attr("axis")
    ),
    "Prod": _reduce("ReduceProd"),
    "Range": lambda g, op, *bounds: g.add("Range", *bounds),
    "Reshape": lambda g, op, x, shape: g.add("Reshape", x, g.int64(shape)),
    "Rsqrt": lambda g, op, x: g.add("Reciprocal", g.add("Sqrt", x)),
    "Shape": lambda g, op, x: g.add("Cast", g.add("Shape", x), to=onnx_type(_own_type(op))),
    "Split": lambda g, op, _, x: _split(g, op, x, _static(op, 0)),
    "SplitV": lambda g, op, x, *_: _split(g, op, x, _static(op, 2)),
    "Square": lambda g, op, x: g.add("Mul", x, x),
    "SquaredDifference": lambda g, op, *xs: g.add("Mul", *[g.add("Sub", *xs)] * 2),
    "Squeeze": _squeeze,
    "StopGradient": lambda g, op, x: x,
    "StridedSlice": _subscript,
    "Sum": _reduce("ReduceSum"),
    "Tile": lambda g, op, x, times: g.add("Tile", x, g.int64(times)),
    "Transpose": lambda g, op, x, _: g.add("Transpose", x, perm=_static(op, 1)),
    "Unpack": _unpack,
    "UnsortedSegmentMax": _segments("max", float(np.finfo(np.float32).min)),
    "UnsortedSegmentSum": _segments("add", 0.0),
    "ZerosLike": lambda g, op, x: g.add("Expand", g.constant(0, _own_type(op)), g.add("Shape", x)),
}
