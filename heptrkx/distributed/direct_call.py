"""Calling a traced function without tf.function's matching of arguments in Python.

After a step has passed its data through the caches, that matching takes some 2 ms a call.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

_usual_way = ContextVar("usual_way", default=False)


@contextmanager
def usual_calls() -> Iterator[None]:
    """For TensorFlow's profiler, which sees no ops within a direct call."""
    token = _usual_way.set(True)
    try:
        yield
    finally:
        _usual_way.reset(token)


def called_directly(function: Any) -> Callable[..., Any]:
    """`function` is a tf.function. Its arguments must have the types of any input signature."""
    if function.input_signature is None or len(tf.config.list_logical_devices()) > 1:
        return function  # it is traced for each shape, or its arguments need placing

    @functools.cache
    def traced() -> tuple[Any, list[tf.DType], list[tf.Tensor]]:
        concrete = function.get_concrete_function()
        concrete.add_to_graph()
        return concrete, [output.dtype for output in concrete.outputs], concrete.captured_inputs

    def call(*arguments: Any) -> Any:
        # Functions run eagerly when someone is debugging a module of their own.
        if _usual_way.get() or tf.config.functions_run_eagerly():
            return function(*arguments)
        concrete, types, captured = traced()
        inputs = [*tf.nest.flatten(arguments), *captured]
        outputs = tf.raw_ops.StatefulPartitionedCall(args=inputs, Tout=types, f=concrete)
        if isinstance(layout := concrete.structured_outputs, tf.Tensor):
            return outputs[0]
        return tf.nest.pack_sequence_as(layout, outputs) if types else None

    return call
