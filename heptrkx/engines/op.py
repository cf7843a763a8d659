"""The thin op through which TensorFlow runs the native library's programs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from heptrkx.engines.block import Links, Tensors
from heptrkx.programs.encoding import Program
from heptrkx.programs.steps import Value
from heptrkx.system import native
from heptrkx.system.compiler import load_target


class OpLibrary(NamedTuple):
    path: str
    ops: Any


@functools.cache
def op_library() -> OpLibrary:
    """Load the ops, which are compiled against the installed TensorFlow if need be."""

    def load(path: str) -> OpLibrary:
        try:
            return OpLibrary(path, tf.load_op_library(path))
        except tf.errors.OpError as error:
            raise OSError(error.message) from None

    native.library()  # whose functions they call
    options = {
        "TENSORFLOW_COMPILE_FLAGS": tf.sysconfig.get_compile_flags(),
        "TENSORFLOW_LINK_FLAGS": tf.sysconfig.get_link_flags(),
    }
    version = tf.__version__, tf.__git_version__
    return load_target("heptrkx_op", "the fused op", load, options, version)


def run_program(
    program: Program, weights: Tensors, inputs: Tensors, links: Links, graph_nodes: Tensors = ()
) -> list[tf.Tensor]:
    """Return its outputs, and then its gradient. `graph_nodes` is one [graphs], or none."""
    outputs, gradient = op_library().ops.heptrkx_program(
        *([*weights, *inputs], links.ends, links.n_nodes, graph_nodes),
        outputs_parts=len(program.outputs),
        program=program.words.tobytes(),
        widths=[value.stride for value in program.outputs],
        on_edges=[int(value.on_edges) for value in program.outputs],
        gradient_size=program.gradient_size,
    )
    for output, value in zip(outputs, program.outputs, strict=True):
        output.set_shape([None, value.stride])
    gradient.set_shape([program.gradient_size])
    return [*outputs, gradient]


class Differentiable(NamedTuple):
    """The programs of `Recording.both_passes`, as a function with a gradient."""

    forward: Program
    backward: Program
    results: int
    learning: Sequence[Value]

    def __call__(
        self, weights: Tensors, inputs: Tensors, links: Links, graph_nodes: Tensors = ()
    ) -> list[tf.Tensor]:
        forward, backward, results, learning = self

        @tf.custom_gradient
        def call(*flat: tf.Tensor) -> tuple[Tensors, Callable[..., Any]]:
            weights, inputs = flat[: len(flat) - len(forward.inputs)], flat[-len(forward.inputs) :]
            *outputs, _ = run_program(forward, weights, inputs, links, graph_nodes)
            known = dict(zip([*forward.inputs, *forward.outputs], [*inputs, *outputs], strict=True))
            saved = [known[value] for value in backward.inputs[results:]]
            shapes = {value: known[value].shape for value in learning}

            def gradients(*upstream: tf.Tensor) -> list[Any]:
                given = [*map(tf.convert_to_tensor, upstream), *saved]
                *d_inputs, joined = run_program(backward, weights, given, links, graph_nodes)
                parts = (
                    tf.split(joined, [x.shape.num_elements() for x in weights]) if weights else []
                )
                found = dict(zip(learning, d_inputs, strict=True))
                for value, shape in shapes.items():
                    found[value].set_shape(shape)
                d_weights = map(tf.reshape, parts, (weight.shape for weight in weights))
                return [*d_weights, *map(found.get, forward.inputs)]

            return outputs[:results], gradients

        return list(call(*map(tf.convert_to_tensor, (*weights, *inputs))))
