"""Arithmetic that is written once, for TensorFlow's tensors, NumPy's arrays and programs' terms."""

import heapq
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from heptrkx.programs.steps import Step, Value


def _operator(operation: str, is_reflected: bool = False) -> Callable[["Term", Any], "Term"]:
    return lambda term, other: Term(operation, (other, term) if is_reflected else (term, other))


class Term:
    """One of `heptrkx_operation`, on other terms and on numbers."""

    __array_ufunc__ = None  # so that a NumPy number leaves the arithmetic to this class

    def __init__(self, operation: str, arguments: tuple[Any, ...]) -> None:
        self.operation, self.arguments = operation, arguments

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)

    def __neg__(self) -> "Term":
        return self * -1


class Column(Term):
    """A column of a value, in the row that `source` names: one of `heptrkx_source`."""

    def __init__(self, value: Value | None, column: int = 0, source: str = "own") -> None:
        super().__init__("", ())
        self.value, self.column, self.source = value, column, source


def _function(name: str, in_numpy: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        if isinstance(arguments[0], Term):
            return Term(name, arguments)
        if isinstance(arguments[0], np.ndarray):
            return in_numpy(*arguments)
        return getattr(importlib.import_module("tensorflow").math, name)(*arguments)

    return function


absolute, sign = _function("abs", np.abs), _function("sign", np.sign)
floor, maximum = _function("floor", np.floor), _function("maximum", np.maximum)
sqrt, rsqrt = _function("sqrt", np.sqrt), _function("rsqrt", lambda x: x**-0.5)
log, exp = _function("log", np.log), _function("exp", np.exp)
sigmoid = _function("sigmoid", lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))
cos, sin, atan2 = _function("cos", np.cos), _function("sin", np.sin), _function("atan2", np.arctan2)


def asinh(x: Any) -> Any:
    if isinstance(x, Term):
        return Term("asinh", (x,))
    return sign(x) * log(absolute(x) + sqrt(x * x + 1))  # tf.asinh is not vectorised


def tanh(x: Any) -> Any:
    if isinstance(x, Term):
        return 2 * sigmoid(2 * x) - 1
    return importlib.import_module("tensorflow").tanh(x)


def is_greater(x: Any, other: Any) -> Any:
    """1 or 0."""
    if isinstance(x, Term):
        return Term("greater", (x, other))
    return importlib.import_module("tensorflow").cast(x > other, x.dtype)


class Code(NamedTuple):
    """A formula as native/network/formula.cc runs it. Operands are places in a step's lists."""

    registers: int
    loads: list[tuple[str, int, int, int]]  # source, operand, column, register
    constants: list[tuple[float, int]]
    instructions: list[tuple[str, int, int, int]]  # operation, left, right, result
    stores: list[tuple[int, int, int]]  # operand, column, register


def formula_step(results: Sequence[Sequence[Any]], on_edges: bool, width: int = 0) -> Step:
    """Make a step that writes a value from each list of terms.

    With a `width` the formula is elementwise: each list has one term, of that many columns.
    """
    order: dict[Any, None] = {}

    def visit(term: Any) -> None:
        if term not in order:
            for argument in term.arguments if isinstance(term, Term) else ():
                visit(argument)
            order[term] = None

    for term in (final := [term for columns in results for term in columns]):
        visit(term)
    computed = [term for term in order if isinstance(term, Term) and term.operation]
    given = [term for term in order if not (isinstance(term, Term) and term.operation)]
    register = {term: at for at, term in enumerate(given)}
    last_use = {argument: term for term in computed for argument in term.arguments}
    free, count, instructions = list[int](), len(given), []
    for term in computed:
        for argument in dict.fromkeys(term.arguments):
            if last_use[argument] is term and argument not in final:
                heapq.heappush(free, register[argument])
        register[term] = heapq.heappop(free) if free else (count := count + 1) - 1
        left, right = register[term.arguments[0]], register[term.arguments[-1]]
        instructions.append((term.operation, left, right, register[term]))
    columns = [term for term in given if isinstance(term, Column)]
    reads = list(dict.fromkeys(column.value for column in columns))
    code = Code(
        count,
        [(x.source, reads.index(x.value), x.column, register[x]) for x in columns],
        [(float(term), register[term]) for term in given if not isinstance(term, Term)],
        instructions,
        [(k, at, register[x]) for k, each in enumerate(results) for at, x in enumerate(each)],
    )
    writes = tuple(Value(on_edges, width or len(each)) for each in results)
    return Step("formula", on_edges, tuple(reads), writes, {"code": code, "elementwise": width > 0})
