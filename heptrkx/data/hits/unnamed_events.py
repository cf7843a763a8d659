"""Telling that a table holds several events, in a column whose name does not say so."""

import itertools
from contextlib import suppress

import numpy as np

from heptrkx.data.hits.table_columns import POSITIONS
from heptrkx.data.tables.columns import Columns, Wanted
from heptrkx.data.tables.opening import Table
from heptrkx.errors import InputError

_MOST_TRIED = 10  # of the columns that have no role, and of the events
_FEWEST_HITS = 20  # of an event, where a track has fewer
_MOSTLY = 0.7  # of the pairs of events that follow each other


def refuse_unnamed_events(table: Table, wanted: Wanted) -> None:
    """Refuse a table with no event id that would otherwise be read as one large event.

    Whoever has named its columns has said that it has none.
    """
    if wanted.given or table.lists or wanted.present(table.names) >= {"event_id"}:
        return
    unread = [at for at, name in enumerate(table.names) if name and name not in wanted.ignored]
    known = wanted.only({*POSITIONS, "particle_id"})._replace(usual=())
    for at in unread[:_MOST_TRIED]:
        tried = known._replace(kinds={**known.kinds, "event_id": int}, given={"event_id": at})
        first: Columns = {}
        with suppress(InputError):  # then it is no column of whole numbers
            first = next(table.chunks(tried), {})
        if first and _look_like_events(first):
            raise InputError(
                f"its column {table.names[at]} seems to tell events apart, which would be merged. "
                "If all of it is one event, name any column, as with --set data.columns.z=z. "
                f"Otherwise: --set data.columns.event_id={table.names[at]}"
            )


def _look_like_events(columns: Columns) -> bool:
    """Events follow each other and fill the same space, which parts of a detector do not."""
    steps = np.diff(columns["event_id"])
    runs = np.split(np.arange(len(steps) + 1), np.flatnonzero(steps) + 1)
    if len(runs) < 2 or (steps < 0).any() or len(steps) < _FEWEST_HITS * len(runs):
        return False
    axes = [columns[key] for key in columns.keys() & POSITIONS]
    axes += [np.hypot(columns["x"], columns["y"])] if "x" in columns else []
    pairs = list(itertools.pairwise(runs[:_MOST_TRIED]))
    alike = sum(all(_are_alike(x[one], x[other]) for x in axes) for one, other in pairs)
    if alike <= _MOSTLY * len(pairs):
        return False
    if len(runs) > 2:
        return True
    # Two runs may as well be signal and noise, unless the particles' ids start again.
    ids = columns.get("particle_id", 0 * columns["event_id"])
    return len(np.intersect1d(ids[runs[0]], ids[runs[1]])) > 1


def _are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    """By Kolmogorov and Smirnov's distance, with room for hits that come a track at a time."""
    at = np.append(one, other)
    below = [np.searchsorted(np.sort(values), at, "right") / len(values) for values in (one, other)]
    return bool(
        np.abs(below[0] - below[1]).max() < 0.05 + 2 * np.sqrt(1 / len(one) + 1 / len(other))
    )
