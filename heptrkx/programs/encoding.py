"""Writing steps as the words that native/network/program.h describes."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heptrkx.programs.formulas import Code
from heptrkx.programs.steps import Step, Value, Weight, needed
from heptrkx.programs.sweeps import Slot, assign_slots, in_sweeps
from heptrkx.system import native

VERSION = 1


class Program(NamedTuple):
    """It is called with the weights and `inputs`, and gives `outputs` and the flat gradient."""

    words: np.ndarray
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    gradient_size: int
    slots: Sequence[Slot]


def encode(
    steps: list[Step],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    weight_sizes: Sequence[int],
    gradient_size: int,
    precision: str,
) -> Program:
    sweeps = in_sweeps(needed(steps, list(outputs)))
    slots, slot_of = assign_slots(sweeps, inputs, outputs)
    writer = _Writer(slot_of, weight_sizes)
    words = [
        *(VERSION, precision == "bfloat16", _listed(weight_sizes), gradient_size),
        _listed([(_number("place", slot.place), *slot[1:]) for slot in slots]),
        _listed([(sweep[0].on_edges, _listed(list(map(writer.step, sweep)))) for sweep in sweeps]),
    ]
    return Program(np.array(_flattened(words), np.int32), inputs, outputs, gradient_size, slots)


class _Writer:
    """Each method gives the words of one kind of step, in the order that its C++ class reads."""

    def __init__(self, slot_of: dict[Value, int], weight_sizes: Sequence[int]) -> None:
        self._slot_of, self._starts = slot_of, [0, *itertools.accumulate(weight_sizes)]

    def step(self, step: Step) -> Any:
        return _number("step", step.kind), getattr(self, f"_{step.kind}")(step)

    def _operands(self, *values: Value | None) -> Any:
        return [(self._slot_of[value], value.width) if value else -1 for value in values]

    def _gradient(self, of: Weight | None) -> Any:
        return (self._starts[of.array] + of.offset, of.centred) if of else -1

    def _product(self, step: Step) -> Any:
        (left, addend), (out,) = step.reads, step.writes
        matrix = step["transposed"], _matrix(step["matrix"]), step["skips_zeros"]
        return self._operands(left, out, addend), _vector(step["bias"]), matrix

    def _outer_product(self, step: Step) -> Any:
        return self._operands(*step.reads), self._gradient(step["target"]), step["skips_zeros"]

    def _add(self, step: Step) -> Any:
        gathered = (True, self._operands(*step.reads[2:])) if step.reads[2] else False
        return self._operands(*step.writes, *step.reads[:2]), _vector(step["bias"]), gathered

    def _sum(self, step: Step) -> Any:
        return self._operands(*step.reads, *step.writes)

    def _total(self, step: Step) -> Any:
        return self._operands(*step.reads), self._gradient(step["target"])

    def _activate(self, step: Step) -> Any:
        return self._sum(step), step["is_silu"]

    def _gate(self, step: Step) -> Any:
        return self._sum(step), step["is_slope"], self._gradient(step["total"])

    def _norm(self, step: Step) -> Any:
        return self._sum(step), _matrix(step["gain"]), _matrix(step["shift"]), step["subtracts"]

    def _norm_gradient(self, step: Step) -> Any:
        gradients = [self._gradient(step[name]) for name in ("gain", "shift", "total")]
        return self._sum(step), _matrix(step["gain"]), gradients

    def _copy(self, step: Step) -> Any:
        both = zip(self._operands(*step.reads), step["spans"], strict=True)
        pieces = _listed([(source, columns, first) for source, (first, columns) in both])
        return step["reads_given"], step["writes_given"], self._operands(*step.writes), pieces

    def _dropout(self, step: Step) -> Any:
        return self._sum(step), step["layer"], _bits(step["rate"])

    def _formula(self, step: Step) -> Any:
        code: Code = step["code"]
        reads, writes = self._operands(*step.reads), self._operands(*step.writes)
        loads = [
            (_number("source", source), (reads[at], column) if step.reads[at] else (), register)
            for source, at, column, register in code.loads
        ]
        return (
            *(step["elementwise"], code.registers, _listed(loads)),
            _listed([(_bits(value), register) for value, register in code.constants]),
            _listed([(_number("operation", name), rest) for name, *rest in code.instructions]),
            _listed([(writes[at], rest) for at, *rest in code.stores]),
        )

    def _arrange(self, step: Step) -> Any:
        return self._operands(*step.reads), step["has_angle"]


def _matrix(weight: Weight) -> Any:
    return weight.array, weight.offset, weight.centred


def _vector(weight: Weight | None) -> Any:
    return (True, _matrix(weight)) if weight else False


def _number(enum: str, name: str) -> int:
    return native.names(enum).index(name)


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def _listed(items: Sequence[Any]) -> Any:
    return len(items), items


def _flattened(words: Any) -> list[int]:
    """A setting that is absent counts as 0."""
    if isinstance(words, list | tuple):
        return [word for part in words for word in _flattened(part)]
    return [words or 0]
