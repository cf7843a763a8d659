"""Results as text for a person to read."""

from collections.abc import Iterable, Sequence
from typing import Any


def number(value: Any) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, float):
        digits = 8 if 0.9999 < value < 1 else 5
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.{digits}g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'' if how_many == 1 else 's'}"


def table(rows: Iterable[tuple[str, Any]]) -> str:
    pairs = list(rows)
    width = max(len(name) for name, _ in pairs)
    return "\n".join(f"{name:{width}}  {number(value)}" for name, value in pairs)


def some_of(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more
