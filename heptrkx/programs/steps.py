"""What a program is made of. Each value is written by one step, and never changes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

LINE = 16  # floats in a cache line, and in the widest vector


@dataclass(frozen=True, eq=False)
class Value:
    """A row of numbers for each node, or for each edge."""

    on_edges: bool
    width: int
    is_unpadded: bool = False  # as the caller's own arrays are
    name: str = ""  # of an input

    @property
    def shape(self) -> tuple[None, int]:
        return None, self.width

    @property
    def stride(self) -> int:
        return self.width if self.is_unpadded else math.ceil(self.width / LINE) * LINE

    def another(self, width: int | None = None) -> "Value":
        return Value(self.on_edges, self.width if width is None else width)


class Weight(NamedTuple):
    """A matrix or a vector within one of the arrays of weights."""

    array: int
    offset: int
    shape: tuple[int, ...]
    centred: bool = False  # whether each row's mean is taken away, as it is before a norm

    def rows(self, first: int, count: int) -> "Weight":
        offset = self.offset + first * math.prod(self.shape[1:])
        return self._replace(offset=offset, shape=(count, *self.shape[1:]))


@dataclass(eq=False)
class Step:
    """One of `heptrkx_step`. An operand that is absent is None. The C++ says what each computes.

    kind           reads                               writes
    product        left, addend                        out
    outer_product  left, right
    add            first, second, receivers, senders   out
    sum            rows                                by receiver, by sender
    total          rows
    activate       x                                   out, slope, copy of x
    gate           d, factor                           out
    norm           x, base                             out, copy of x
    norm_gradient  x, d                                out
    copy           the source of each piece            out
    dropout        x, keys                             out
    formula        any                                 any
    arrange        keys
    """

    kind: str
    on_edges: bool
    reads: tuple[Any, ...]
    writes: tuple[Any, ...]
    settings: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.settings.get(name)

    def operands(self) -> list[Value]:
        return [value for value in (*self.reads, *self.writes) if value]

    def reaches_across(self, value: Value) -> bool:
        """Whether it touches any row of this operand, and not just those of the tile in hand."""
        return value.on_edges != self.on_edges or self.kind == "arrange"

    @property
    def has_effect(self) -> bool:
        """Whether it adds to the gradient, or changes the order of the graph."""
        return not self.writes or self.kind == "norm_gradient" or bool(self["total"])


class Piece(NamedTuple):
    """Some columns of a value, or zeros."""

    source: Value | None
    first: int
    columns: int


class Steps(list[Step]):
    """Steps in an order that computes each value before its use."""

    def write(self, kind: str, reads: tuple[Any, ...], out: Value, **settings: Any) -> Value:
        self.append(Step(kind, out.on_edges, reads, (out,), settings))
        return out

    def join(self, pieces: list[Piece], on_edges: bool) -> Value:
        out = Value(on_edges, sum(piece.columns for piece in pieces))
        spans = [piece[1:] for piece in pieces]
        return self.write("copy", tuple(piece.source for piece in pieces), out, spans=spans)

    def load(self, given: Value, is_arranged: bool) -> Value:
        """Make an input fit for any step: padded, and in the order of the sweeps."""
        if given.stride % LINE == 0 and not is_arranged:
            return given
        spans = [(0, given.width)]
        return self.write("copy", (given,), given.another(), spans=spans, reads_given=True)

    def sum(self, rows: Value) -> tuple[Value, Value]:
        sums = Value(False, rows.width), Value(False, rows.width)
        self.append(Step("sum", True, (rows,), sums))
        return sums


def needed(steps: list[Step], results: list[Value]) -> list[Step]:
    """Leave out each step, and each optional output, that nothing depends on."""
    wanted, kept = set(results), []
    for step in reversed(steps):
        if step.has_effect or wanted.intersection(step.writes):
            wanted.update(filter(None, step.reads))
            if step.kind in ("activate", "norm"):
                optional = (value if value in wanted else None for value in step.writes[1:])
                step = replace(step, writes=(step.writes[0], *optional))
            kept.append(step)
    return kept[::-1]
