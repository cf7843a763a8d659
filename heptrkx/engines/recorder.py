"""The engine that computes nothing, and writes a model down as the steps of a program."""

import itertools
from collections.abc import Sequence
from typing import Any

from heptrkx.engines.block import BlockOptions, Formula, Links, Operands, Results
from heptrkx.programs.formulas import Column, exp, formula_step, tanh
from heptrkx.programs.recording import Recording
from heptrkx.programs.steps import Piece, Step, Value, Weight

Values = Sequence[Value]


class Recorder:
    """Its tensors are a program's values and weights, and its columns are terms of a formula."""

    def __init__(self, recording: Recording) -> None:
        self._steps, self.load = recording.steps, recording.load
        self._skips_zeros = False  # whether products look for what the last block's ReLU has zeroed

    def run(self, options: BlockOptions, operands: Operands, links: Links) -> Results:
        is_norm, self._skips_zeros = options.finish == "norm", options.activation == "relu"
        inputs, w1 = operands.inputs, operands.w1
        starts = itertools.accumulate((value.width for value in inputs), initial=0)
        matrices = [w1.rows(at, value.width) for value, at in zip(inputs, starts, strict=False)]
        first = self._linear(inputs, matrices, operands.b1, operands.addend, operands.gathered)
        active = self._activate(first, options.activation)
        w2, b2 = (each._replace(centred=is_norm) for each in (operands.w2, operands.b2))
        base = inputs[:1] if options.residual else operands.base
        out = self._linear([active], [w2], b2, () if is_norm else base)
        if is_norm:
            reads, writes = (out, *(base or [None])), (out.another(), out.another())
            weights = dict(zip(("gain", "shift"), operands.norm, strict=True))
            self._steps.append(Step("norm", out.on_edges, reads, writes, weights))
            out = writes[0]
        elif options.finish == "relu":
            out = self._activate(out, "relu")
        heads = [head._replace(shape=(*head.shape, 1)) for head in operands.head]
        sums = self.sum(out, links) if options.summed else ()
        return Results(out, sums, self.project(out, heads), operands.addend)

    def project(self, values: Value, weights: Sequence[Weight]) -> Values:
        return [self._linear([values], [matrix], None) for matrix in weights]

    def dense(
        self,
        inputs: Values,
        weights: Sequence[Weight],
        bias: Weight | None,
        fixed_inputs: bool = False,
    ) -> Value:
        total = self._linear(inputs, weights, bias)
        return self._activate(total, "relu") if bias else total

    def sum(self, values: Value, links: Links) -> Values:
        return self._steps.sum(values)

    def add_bias(self, values: Value, bias: Weight) -> Value:
        return self._steps.write("add", (values, None, None, None), values.another(), bias=bias)

    def scale_and_shift(self, values: Value, raw: Value, shift: Value, bound: float) -> Value:
        mixed = Column(values) * exp(bound * tanh(Column(raw))) + Column(shift)
        self._steps.append(step := formula_step([[mixed]], values.on_edges, values.width))
        step.settings["mix_bound"] = bound
        return step.writes[0]

    def dropout(self, values: Value, keys: Value, layer: int, rate: float) -> Value:
        return self._steps.write(
            "dropout", (values, keys), values.another(), layer=layer, rate=rate
        )

    def concat(self, parts: Values) -> Value:
        return self._steps.join([Piece(part, 0, part.width) for part in parts], parts[0].on_edges)

    def halves(self, values: Value) -> Values:
        half = values.width // 2
        return [self._steps.join([Piece(values, at, half)], values.on_edges) for at in (0, half)]

    def squeeze(self, values: Value) -> Value:
        return values

    def zero_for_each_edge(self, links: Links) -> Value:
        return self._steps.join([Piece(None, 0, 1)], on_edges=True)

    def unstack(self, weight: Weight) -> Sequence[Weight]:
        return [
            weight.rows(at, 1)._replace(shape=weight.shape[1:]) for at in range(weight.shape[0])
        ]

    def columns(self, values: Value, source: str = "own") -> list[Any]:
        return [Column(values, at, source) for at in range(values.width)]

    def side_by_side(self, columns: Sequence[Any], on_edges: bool = False) -> Value:
        self._steps.append(step := formula_step([columns], on_edges))
        return step.writes[0]

    def on_edges(self, formula: Formula, columns: Sequence[Any], links: Links) -> Value:
        table = self.side_by_side(columns)
        ends = self.columns(table, "receiver"), self.columns(table, "sender")
        return self.side_by_side(formula(*ends), on_edges=True)

    def _linear(
        self,
        inputs: Values,
        matrices: Sequence[Weight],
        bias: Weight | None,
        addend: Values = (),
        gathered: Values = (),
    ) -> Value:
        total: Any = None
        if bias and (addend or gathered):
            reads = addend[0] if addend else None, None, *(gathered or (None, None))
            out = Value(bool(gathered) or addend[0].on_edges, bias.shape[0])
            total, bias = self._steps.write("add", reads, out, bias=bias), None
        for value, matrix in zip(inputs, matrices, strict=True):
            settings = {"matrix": matrix, "bias": bias, "skips_zeros": self._skips_zeros}
            out = value.another(matrix.shape[1])
            total, bias = self._steps.write("product", (value, total), out, **settings), None
        return total

    def _activate(self, x: Value, activation: str) -> Value:
        writes = x.another(), x.another(), x.another()
        self._steps.append(
            Step("activate", x.on_edges, (x,), writes, {"is_silu": activation == "silu"})
        )
        return writes[0]
