"""Single layers on the fused op, each as a small program. Users' own modules are made of these."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from heptrkx.engines.block import BlockOptions, Formula, Links, Operands, Results, Tensors
from heptrkx.engines.fused_hops import fused_hops
from heptrkx.engines.hops import Hop
from heptrkx.engines.op import Differentiable, op_library, run_program
from heptrkx.engines.recorder import Recorder
from heptrkx.engines.tensor_engine import TensorEngine
from heptrkx.planning.execution import Execution
from heptrkx.programs.recording import Recording

_NO_LINKS = Links((), 0)
_ROW_OPERANDS = ("inputs", "addend", "base", "gathered")


class FusedEngine(TensorEngine):
    def __init__(self, recompute: bool = False, precision: str = "float32") -> None:
        self.recompute, self._precision = recompute, precision

    @classmethod
    def of(cls, execution: Execution, recompute: bool) -> "FusedEngine":
        return cls(recompute, execution.precision)

    def run(self, options: BlockOptions, operands: Operands, links: Links) -> Results:
        assert links.real is None, "the fused op takes no padding"
        depth = sum(each.shape[1] for each in operands.inputs)
        operands.w1.shape.assert_is_compatible_with([depth, operands.w2.shape[0]])
        rows = [each for name in _ROW_OPERANDS for each in getattr(operands, name)]
        weights = [*operands[1:5], *operands.norm, *operands.head]
        counts = tuple(len(getattr(operands, name)) for name in (*_ROW_OPERANDS, "norm"))
        on_edges = bool(options.summed or operands.gathered)
        out, *others = self._call(
            *((_block, options, counts), rows, weights, links if on_edges else _NO_LINKS),
            edge_rows=(len(rows) - len(operands.gathered)) * on_edges,
            fixed=len(operands.inputs) * options.fixed_inputs,
        )
        sums, scores = others[: 2 * options.summed], others[2 * options.summed :]
        return Results(out, sums, list(map(self.squeeze, scores)), operands.addend)

    def project(self, values: tf.Tensor, weights: Tensors) -> Tensors:
        return self._call((_projection,), [values], weights, _NO_LINKS)

    def dense(
        self, inputs: Tensors, weights: Tensors, bias: tf.Tensor | None, fixed_inputs: bool = False
    ) -> tf.Tensor:
        weights = [*weights, *([] if bias is None else [bias])]
        return self._call((_dense,), inputs, weights, _NO_LINKS, fixed=len(inputs) * fixed_inputs)[
            0
        ]

    def sum(self, values: tf.Tensor, links: Links) -> Tensors:
        return self._call((_sums,), [values], [], links, edge_rows=1)

    def hops(self, links: Links, passed: tf.Tensor, needed: tf.Tensor, layers: int) -> list[Hop]:
        return fused_hops(op_library().ops, links, passed, needed, layers)

    def on_edges(self, formula: Formula, columns: Tensors, links: Links) -> tf.Tensor:
        recorder = Recorder(recording := Recording(self._precision))
        terms = recorder.columns(recording.input(False, len(columns)))
        program = recording.forward([recorder.on_edges(formula, terms, links)])
        return run_program(program, [], [tf.stop_gradient(self.side_by_side(columns))], links)[0]

    def _call(
        self,
        layer: tuple[Any, ...],
        rows: Tensors,
        weights: Tensors,
        links: Links,
        edge_rows: int = 0,
        fixed: int = 0,
    ) -> list[tf.Tensor]:
        """The first `edge_rows` of `rows` are of edges, and the first `fixed` have no gradient."""
        if links is _NO_LINKS:
            links = Links((), tf.shape(rows[0])[0])
        kinds = tuple((at < edge_rows, each.shape[1]) for at, each in enumerate(rows))
        shapes = tuple(tuple(each.shape) for each in weights)
        mode = "recompute" if self.recompute else "keep"
        return _recorded(layer, kinds, shapes, fixed, mode, self._precision)(weights, rows, links)


@functools.cache
def _recorded(
    layer: tuple[Any, ...],
    kinds: tuple[tuple[bool, int], ...],
    shapes: tuple[tuple[int, ...], ...],
    fixed: int,
    mode: str,
    precision: str,
) -> Differentiable:
    """`layer` is one of the functions below, with its first arguments."""
    recording = Recording(precision)
    rows, weights = [recording.input(*kind) for kind in kinds], list(map(recording.weight, shapes))
    results = layer[0](*layer[1:], Recorder(recording), rows, weights)
    learning = recording.inputs[fixed:]
    return Differentiable(*recording.both_passes(results, mode, learning), len(results), learning)


def _block(
    options: BlockOptions,
    counts: Sequence[int],
    recorder: Recorder,
    rows: Tensors,
    weights: Tensors,
) -> Tensors:
    rest = iter([*rows, *weights[4:]])
    names = zip((*_ROW_OPERANDS, "norm"), counts, strict=True)
    parts = {name: list(itertools.islice(rest, count)) for name, count in names}
    for name in _ROW_OPERANDS[not options.residual :]:  # a product alone takes rows unpadded
        parts[name] = list(map(recorder.load, parts[name]))
    operands = Operands((), *weights[:4])._replace(**parts, head=list(rest))
    out, sums, scores, _ = recorder.run(options, operands, _NO_LINKS)
    return [out, *sums, *scores]


def _projection(recorder: Recorder, rows: Tensors, weights: Tensors) -> Tensors:
    return recorder.project(rows[0], weights)


def _dense(recorder: Recorder, rows: Tensors, weights: Tensors) -> Tensors:
    bias = weights[-1] if len(weights) > len(rows) else None
    return [recorder.dense(rows, weights[: len(rows)], bias)]


def _sums(recorder: Recorder, rows: Tensors, weights: Tensors) -> Tensors:
    return recorder.sum(recorder.load(rows[0]), _NO_LINKS)
