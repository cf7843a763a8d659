"""A formula over an edge's two ends, written in TensorFlow ops, as steps for the fused op."""

from typing import Any

import tensorflow as tf

from heptrkx.engines.block import Formula

# In the order of `Operation` in src/inputs.h.
_OPERATIONS = (
    *("AddV2", "Sub", "Mul", "RealDiv", "Greater"),
    *("Square", "Sqrt", "Rsqrt", "Abs", "Sign", "Log", "Floor"),
)


def as_attributes(formula: Formula, columns: int) -> dict[str, Any]:
    """Those of the op HeptrkxFormula. src/inputs.h says how values are numbered."""
    with tf.Graph().as_default() as graph:
        given = [tf.raw_ops.Placeholder(dtype=tf.float32) for _ in range(2 * columns)]
        results = formula(given[:columns], given[columns:])
    made = [op for op in graph.get_operations() if op.type != "Placeholder"]
    constants = [op.outputs[0] for op in made if op.type == "Const"]
    numbers = {value.name: at for at, value in enumerate([*given, *constants])}
    steps: list[tuple[int, int, int]] = []
    for op in made:
        read = [numbers[value.name] for value in op.inputs]
        if op.type == "Cast":  # a comparison is 1 or 0 already
            numbers[op.outputs[0].name] = read[0]
        elif op.type != "Const":
            assert op.type in _OPERATIONS, f"the fused op has no {op.type}"
            numbers[op.outputs[0].name] = len(given) + len(constants) + len(steps)
            steps.append((_OPERATIONS.index(op.type), read[0], read[-1]))
    return {
        "constants": [float(tf.get_static_value(value)) for value in constants],
        "steps": [number for step in steps for number in step],
        "results": [numbers[value.name] for value in results],
    }
