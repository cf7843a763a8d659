"""From a traced TensorFlow function to ONNX, for the ops that onnx_rules.py knows.

tf2onnx is tested only up to TensorFlow 2.15, and sums into nodes through an array as large as the
nodes times the highest degree.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from onnx import ModelProto, helper

from heptrkx.errors import InputError
from heptrkx.exporting.interface import Shape
from heptrkx.exporting.onnx_nodes import OnnxGraph, onnx_type
from heptrkx.exporting.onnx_rules import RENAMED, RULES, Unsupported

_OPSET, _IR_VERSION = 18, 8  # onnxruntime 1.14 and later

Types = Mapping[str, tuple[type, Shape]]


def translate(function: Any, inputs: Types, outputs: Types) -> ModelProto:
    graph = OnnxGraph()
    names = {tensor.name: name for tensor, name in zip(function.inputs, inputs, strict=True)}
    operations = function.graph.get_operations()
    needed = {tensor.op.name for tensor in function.outputs}
    for op in reversed(operations):
        if op.name in needed:
            needed.update(tensor.op.name for tensor in op.inputs)
    operations = [op for op in operations if op.name in needed and op.type != "Placeholder"]
    unknown = {op.type: op.name for op in operations if op.type not in RENAMED | RULES}
    if unknown:
        raise _refusal([f"{kind}, at {name}" for kind, name in unknown.items()])
    for op in operations:
        results = _translated(graph, op, [names[tensor.name] for tensor in op.inputs])
        names |= {tensor.name: name for tensor, name in zip(op.outputs, results, strict=True)}
    for tensor, name in zip(function.outputs, outputs, strict=True):
        graph.nodes.append(helper.make_node("Identity", [names[tensor.name]], [name]))
    used = {name for node in graph.nodes for name in node.input}
    given, made = (
        [
            helper.make_tensor_value_info(k, onnx_type(dtype), shape)
            for k, (dtype, shape) in own.items()
        ]
        for own in (inputs, outputs)
    )
    constants = [constant for constant in graph.constants if constant.name in used]
    return helper.make_model(
        helper.make_graph(graph.nodes, "edge_classifier", given, made, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )


def _translated(graph: OnnxGraph, op: tf.Operation, given: Sequence[str]) -> Sequence[str]:
    if op.type in RENAMED:
        return [graph.add(RENAMED[op.type], *given)]
    try:
        made = RULES[op.type](graph, op, *given)
    except Unsupported as form:
        raise _refusal([f"{op.type} {form}, at {op.name}"]) from None
    return [made] if isinstance(made, str) else made


def _refusal(ops: Sequence[str]) -> InputError:
    return InputError(
        f"the model uses TensorFlow ops that are not translated to ONNX: {'; '.join(ops)}. "
        "Do without them, or export it with --format savedmodel."
    )
