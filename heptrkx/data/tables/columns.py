"""Finding the columns that a reader wants among those of a table, and joining their pieces."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from heptrkx.errors import InputError
from heptrkx.event.graph import MAX_NODES

log = logging.getLogger(__name__)

_SHOWN = 20

Columns = dict[str, np.ndarray]


class Wanted(NamedTuple):
    kinds: Mapping[str, type]  # int, np.uint64 or float, by key
    required: Collection[str]
    given: Mapping[str, str | int] = MappingProxyType({})  # a name or position that is not the key
    remedy: str = ""  # for a missing one
    # Optional keys that a table often has under another name. Without one, its others are named.
    usual: Collection[str] = ()
    aliases: Mapping[str, Sequence[str]] = MappingProxyType({})  # other names that a key goes by
    with_gaps: Collection[str] = ()  # keys of floats that may be empty or NaN
    all_or_none: Collection[str] = ()  # of those, keys that a row may lack only all together
    ignored: Collection[str | int] = ()  # names and positions of columns that are known, but unread

    def names(self, keys: Collection[str]) -> set[str]:
        """The names that these keys are looked for under, except those given by position."""
        return {x for key in keys for x in self.sources(key) if isinstance(x, str)}

    def sources(self, key: str) -> list[str | int]:
        """The names or the position of a key's column, with the likeliest first."""
        found = [self.given[key]] if key in self.given else [key, *self.aliases.get(key, ())]
        return [tidy_name(each) if isinstance(each, str) else each for each in found]

    def only(self, keys: Collection[str]) -> "Wanted":
        return self._replace(
            kinds={key: kind for key, kind in self.kinds.items() if key in keys},
            required=[key for key in self.required if key in keys],
            given={key: source for key, source in self.given.items() if key in keys},
            usual=[key for key in self.usual if key in keys],
        )

    def present(self, names: Sequence[str]) -> set[str]:
        """The keys that a table with these tidied names has a column for."""
        return {key for key in self.kinds if _places_of(self, key, names)}


def tidy_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip(" \t\"'#").lower())


def locate(wanted: Wanted, names: Sequence[str]) -> dict[str, int]:
    """The position of each key that the table has, given its tidied `names`."""
    places, missing = {}, []
    for key in wanted.kinds:
        source = wanted.given.get(key, key)
        if len(found := _places_of(wanted, key, names)) > 1:
            raise InputError(f"has two columns called {names[found[0]]}")
        if found:
            places[key] = found[0]
        elif key in wanted.required or key in wanted.given:
            missing.append(f"{source}" if source == key else f"{source} (for {key})")
    if missing:
        has = f"{len(names)} columns, counted from 0"
        if any(names):
            has = ", ".join(name[:_SHOWN] for name in names[:_SHOWN])
        raise InputError(
            f"has no column {', '.join(missing)}; it has {has}. {wanted.remedy}".strip()
        )
    # A column that the user gave to one key does not also serve the key whose name it has.
    taken = {places[key]: key for key in wanted.given}
    if len(taken) < len(wanted.given):
        raise InputError("data.columns gives one column to two keys")
    for key in [key for key, at in places.items() if taken.get(at, key) != key]:
        if key in wanted.required:
            raise InputError(f"column {key} is given to {taken[places[key]]}. {wanted.remedy}")
        del places[key]
    _tell_of_unread(wanted, names, places)
    return places


def _places_of(wanted: Wanted, key: str, names: Sequence[str]) -> list[int]:
    for source in wanted.sources(key):
        if isinstance(source, int):
            return [source] if source < len(names) else []
        if found := [at for at, name in enumerate(names) if name == source]:
            return found
    return []


def as_kind(
    name: str, values: np.ndarray, kind: type, with_gaps: bool = False, stored: object = None
) -> np.ndarray:
    """A column that is not text as floats, or as exact ids. `stored` is its file's own type."""
    if len(values) and values.dtype.kind not in "iuf":
        raise InputError(f"{name} holds {stored or values.dtype}, not numbers")
    if values.dtype.kind == "f":
        if not is_sound(values, with_gaps):
            raise InputError(f"{name} holds a NaN or an infinity")
        exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if kind is not float and ((values % 1 != 0) | (np.abs(values) > exact)).any():
            raise InputError(f"{name} is {values.dtype}, with values that are not exact ids")
    return values.astype(kind)


def is_sound(values: np.ndarray, with_gaps: bool) -> bool:
    return not np.isinf(values).any() if with_gaps else bool(np.isfinite(values).all())


def joined(parts: Iterable[Columns]) -> Columns:
    kept = within_the_limit(parts)
    return {key: np.concatenate([part[key] for part in kept]) for key in kept[0]}


def within_the_limit(parts: Iterable[Columns]) -> list[Columns]:
    kept, rows = [], 0
    for part in parts:
        kept.append(part)
        check_row_count(rows := rows + len(next(iter(part.values()))))
    return kept


def check_row_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"an event has more than the limit of {MAX_NODES:,} rows")


def _tell_of_unread(wanted: Wanted, names: Sequence[str], places: Mapping[str, int]) -> None:
    known = {*places.values(), *wanted.ignored}
    unread = [name[:_SHOWN] or str(at) for at, name in enumerate(names) if not known & {at, name}]
    if unread and (lacking := [key for key in wanted.usual if key not in places]):
        log.warning(
            "no column is read as %s, and these are not read at all: %s. If one of them is that: "
            "--set data.columns.%s=NAME",
            *(" or ".join(lacking), ", ".join(unread[:_SHOWN]), lacking[0]),
        )
