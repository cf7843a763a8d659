"""Efficiency by the columns of the user's own table of particles."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from heptrkx.event.truth import BY, Truth
from heptrkx.performance.matching import MATCHINGS, Matches

_RULES = {"efficiency": "double_majority", "lhcb_efficiency": "lhcb"}
_MOST_VALUES = 200  # of a column, beyond which they are binned as fractions are

Counts = Counter[tuple[str, float, str]]  # by column, value, and "particles" or a key of _RULES


def count_by_column(truth: Truth, is_target: np.ndarray, matches: Matches) -> Counts:
    counts = Counts()
    marks = {key: matches.found[MATCHINGS.index(rule)] for key, rule in _RULES.items()}
    for name in (name for name in truth.particles if name.startswith(BY)):
        values = truth.particles[name]
        values = np.where(values % 1 == 0, values, _first_digit(values))
        for key, chosen in {"particles": True, **marks}.items():
            own = values[is_target & chosen & ~np.isnan(values)].tolist()
            counts.update((name.removeprefix(BY), value, key) for value in own)
    return counts


def efficiency_by_column(counts: Counts) -> dict[str, list[dict[str, Any]]]:
    """A column of whole numbers has a row for each. In any other, a row is from a value's first
    digit up to the next, such as from 300 to 400."""
    columns = defaultdict[str, Counter[tuple[float, str]]](Counter)
    for (name, value, key), count in counts.items():
        columns[name][value, key] = count
    tables = {}
    for name, own in columns.items():
        values = np.unique([value for value, _ in own])
        if len(values) > _MOST_VALUES or (values % 1).any():
            whole, own = own, Counter()
            for (value, key), count in whole.items():
                own[float(_first_digit(np.array(value))), key] += count
        tables[name] = [
            {"value": value, "particles": own[value, "particles"]}
            | {key: own[value, key] / own[value, "particles"] for key in _RULES}
            for value in sorted({value for value, _ in own})
        ]
    return tables


def _first_digit(values: np.ndarray) -> np.ndarray:
    unit = 10 ** np.floor(np.log10(np.abs(values) + 1e-12) + 1e-9)
    return np.round(np.trunc(values / unit * (1 + 1e-9)) * unit, 12)
