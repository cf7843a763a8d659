"""From a traced TensorFlow function to ONNX, for the ops that the built-in models use.

tf2onnx is tested only up to TensorFlow 2.15, and sums into nodes through an array as large as the
nodes times the highest degree. Here a sum is ScatterElements with a reduction. It must not be
ScatterND, whose threads in onnxruntime race where indices repeat.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from onnx import ModelProto, TensorProto, helper, numpy_helper

from heptrkx.exporting.interface import Shape

_OPSET, _IR_VERSION = 18, 8  # onnxruntime 1.14 and later
_SAME = (
    "Abs",
    "Cos",
    "Equal",
    "Exp",
    "Floor",
    "Greater",
    "Log",
    "Mul",
    "Neg",
    "Relu",
    "Sigmoid",
    "Sign",
    "Sin",
    "Sqrt",
    "Sub",
    "Tanh",
)
_RENAMED = {name: name for name in _SAME}
_RENAMED |= {"AddV2": "Add", "AddN": "Sum", "BiasAdd": "Add", "Maximum": "Max", "RealDiv": "Div"}
_RENAMED |= {"LogicalAnd": "And", "LogicalOr": "Or", "SelectV2": "Where"}
_END = 2**62

Types = Mapping[str, tuple[type, Shape]]


def translate(function: Any, inputs: Types, outputs: Types) -> ModelProto:
    graph = _Graph()
    graph.names = {tensor.name: name for tensor, name in zip(function.inputs, inputs, strict=True)}
    operations = function.graph.get_operations()
    needed = {tensor.op.name for tensor in function.outputs}
    for op in reversed(operations):
        if op.name in needed:
            needed.update(tensor.op.name for tensor in op.inputs)
    for op in operations:
        if op.name in needed and op.type != "Placeholder":
            graph.translate(op)
    for tensor, name in zip(function.outputs, outputs, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.names[tensor.name]], [name]))
    used = {name for node in graph.nodes for name in node.input}
    given, made = (
        [helper.make_tensor_value_info(k, _type(dtype), shape) for k, (dtype, shape) in own.items()]
        for own in (inputs, outputs)
    )
    constants = [constant for constant in graph.constants if constant.name in used]
    return helper.make_model(
        helper.make_graph(graph.nodes, "edge_classifier", given, made, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []
        self.names: dict[str, str] = {}  # of TensorFlow's tensors, here

    def translate(self, op: tf.Operation) -> None:
        given = [self.names[tensor.name] for tensor in op.inputs]
        made: str | Sequence[str]
        if op.type in _RENAMED:
            made = self.add(_RENAMED[op.type], *given)
        else:
            made = _RULES[op.type](self, op, *given)
        results = [made] if isinstance(made, str) else made
        self.names |= {tensor.name: name for tensor, name in zip(op.outputs, results, strict=True)}

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def int64(self, x: str) -> str:
        return self.add("Cast", x, to=TensorProto.INT64)

    def unsqueeze(self, x: str, axes: Sequence[int]) -> str:
        return self.add("Unsqueeze", x, self.constant(axes)) if axes else x

    def squeeze(self, x: str, axes: Sequence[int]) -> str:
        return self.add("Squeeze", x, self.constant(axes)) if axes else x

    def slice(self, x: str, start: int, end: int, axis: int) -> str:
        return self.add("Slice", x, *(self.constant([value]) for value in (start, end, axis)))


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _own_type(op: tf.Operation) -> Any:
    return op.outputs[0].dtype.as_numpy_dtype


def _static(op: tf.Operation, at: int) -> Any:
    return tf.get_static_value(op.inputs[at]).tolist()


def _split(g: _Graph, op: tf.Operation, x: str, axis: int) -> list[str]:
    ends = np.cumsum([0, *(tensor.shape[axis] for tensor in op.outputs)]).tolist()
    return [g.slice(x, start, end, axis) for start, end in itertools.pairwise(ends)]


def _unpack(g: _Graph, op: tf.Operation, x: str) -> list[str]:
    axis = op.get_attr("axis")
    return [g.squeeze(g.slice(x, at, at + 1, axis), [axis]) for at in range(len(op.outputs))]


def _subscript(g: _Graph, op: tf.Operation, x: str, *_: str) -> str:
    """Integers, None, and slices without a stride."""
    dropped: list[int] = []
    added: list[int] = []
    for at, (start, end) in enumerate(zip(_static(op, 1), _static(op, 2), strict=True)):
        new, single, from_start, to_end = (
            op.get_attr(f"{mask}_mask") >> at & 1
            for mask in ("new_axis", "shrink_axis", "begin", "end")
        )
        axis = at - len(added)
        if new:
            added.append(at - len(dropped))
        elif single:
            x = g.slice(x, start, start + 1 or _END, axis)
            dropped.append(axis)
        elif not (from_start and to_end):
            x = g.slice(x, 0 if from_start else start, _END if to_end else end, axis)
    return g.unsqueeze(g.squeeze(x, dropped), added)


def _atan2(g: _Graph, op: tf.Operation, y: str, x: str) -> str:
    zero, pi = (g.constant(value, np.float32) for value in (0, np.pi))
    angle = g.add(
        "Atan",
        g.add("Div", y, g.add("Where", g.add("Equal", x, zero), g.constant(1e-30, np.float32), x)),
    )
    half_turn = g.add("Where", g.add("Less", y, zero), g.add("Neg", pi), pi)
    return g.add("Where", g.add("Less", x, zero), g.add("Add", angle, half_turn), angle)


def _reduce(kind: str) -> Callable[..., str]:
    def rule(g: _Graph, op: tf.Operation, x: str, _: str) -> str:
        axes = g.constant(np.ravel(_static(op, 1)))
        return g.add(kind, x, axes, keepdims=int(op.get_attr("keep_dims")))

    return rule


def _segments(reduction: str, empty: float) -> Callable[..., str]:
    def rule(g: _Graph, op: tf.Operation, values: str, rows: str, count: str) -> str:
        width = g.constant([op.inputs[0].shape[1]])
        shape = g.add("Concat", g.unsqueeze(g.int64(count), [0]), width, axis=0)
        start = g.add("Expand", g.constant(empty, np.float32), shape)
        places = g.add("Expand", g.unsqueeze(rows, [1]), g.add("Shape", values))
        return g.add("ScatterElements", start, places, values, axis=0, reduction=reduction)

    return rule


_RULES: dict[str, Callable[..., str | Sequence[str]]] = {
    "Atan2": _atan2,
    "Cast": lambda g, op, x: g.add("Cast", x, to=_type(_own_type(op))),
    "ConcatV2": lambda g, op, *xs: g.add("Concat", *xs[:-1], axis=_static(op, -1)),
    "Const": lambda g, op: g.constant(tf.make_ndarray(op.get_attr("value")), _own_type(op)),
    "Fill": lambda g, op, shape, value: g.add("Expand", value, g.int64(shape)),
    "GatherV2": lambda g, op, x, rows, _: g.add("Gather", x, rows, axis=_static(op, 2)),
    "Identity": lambda g, op, x: x,
    "IdentityN": lambda g, op, *xs: xs,
    "LeakyRelu": lambda g, op, x: g.add("LeakyRelu", x, alpha=op.get_attr("alpha")),
    "MatMul": lambda g, op, left, right: g.add("MatMul", left, right),
    "Mean": _reduce("ReduceMean"),
    "OnesLike": lambda g, op, x: g.add("Expand", g.constant(1, _own_type(op)), g.add("Shape", x)),
    "Pack": lambda g, op, *xs: g.add(
        "Concat", *(g.unsqueeze(x, [op.get_attr("axis")]) for x in xs), axis=op.get_attr("axis")
    ),
    "Reshape": lambda g, op, x, shape: g.add("Reshape", x, g.int64(shape)),
    "Rsqrt": lambda g, op, x: g.add("Reciprocal", g.add("Sqrt", x)),
    "Shape": lambda g, op, x: g.add("Cast", g.add("Shape", x), to=_type(_own_type(op))),
    "Split": lambda g, op, _, x: _split(g, op, x, _static(op, 0)),
    "SplitV": lambda g, op, x, *_: _split(g, op, x, _static(op, 2)),
    "Square": lambda g, op, x: g.add("Mul", x, x),
    "Squeeze": lambda g, op, x: g.squeeze(x, op.get_attr("squeeze_dims")),
    "StopGradient": lambda g, op, x: x,
    "StridedSlice": _subscript,
    "Sum": _reduce("ReduceSum"),
    "Transpose": lambda g, op, x, _: g.add("Transpose", x, perm=_static(op, 1)),
    "Unpack": _unpack,
    "UnsortedSegmentMax": _segments("max", float(np.finfo(np.float32).min)),
    "UnsortedSegmentSum": _segments("add", 0.0),
    "ZerosLike": lambda g, op, x: g.add("Expand", g.constant(0, _own_type(op)), g.add("Shape", x)),
}
