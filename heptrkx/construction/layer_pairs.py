"""Which layers the builder joins: TrackML's, a user's table, or what true tracks show."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from heptrkx.construction.hit_selection import select_hits
from heptrkx.construction.segments import true_segments
from heptrkx.data.hits import detector
from heptrkx.data.hits.csv_table import read_table
from heptrkx.data.hits.trackml import RawEvent
from heptrkx.errors import InputError
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

Pairs = list[tuple[int, int]]  # inner and outer layer numbers

COLUMNS = ("inner_volume_id", "inner_layer_id", "outer_volume_id", "outer_layer_id")
LEARNING_EVENTS = 10
_COVERAGE = 0.995  # the commonest pairs that hold this share of true segments are kept


def resolve(settings: BuildSettings, events: Iterable[RawEvent]) -> Pairs:
    """`events` is read only to learn from."""
    given = settings.layer_pairs
    if given is None:
        pixel = settings.detector == "pixel"
        return detector.numbered(detector.PIXEL_PAIRS if pixel else detector.full_pairs())
    if given == "learn":
        return _learn(settings, events)
    if isinstance(given, str):
        table = read_table(Path(given), dict.fromkeys(COLUMNS, int))
        given = list(zip(*(table[name].tolist() for name in COLUMNS), strict=True))
    pairs = list(dict.fromkeys(detector.numbered([(row[:2], row[2:]) for row in given])))
    if not pairs:
        raise InputError("build.layer_pairs has no rows")
    for inner, outer in pairs:
        if (outer, inner) in pairs:
            raise InputError(f"build.layer_pairs joins {as_rows([(inner, outer)])[0]} both ways")
    return pairs


def as_rows(pairs: Pairs) -> list[list[int]]:
    """In the form that `build.layer_pairs` takes."""
    return [
        [part for layer in pair for part in divmod(layer, detector.LAYER_BASE)] for pair in pairs
    ]


def _learn(settings: BuildSettings, events: Iterable[RawEvent]) -> Pairs:
    counts: Counter[tuple[int, int]] = Counter()
    for event in events:
        if event.particles is not None:
            event = select_hits(event, np.unique(event.hits.layer), settings.pt_min)
            assert event.particles is not None
            segments = true_segments(event.hits, event.particle_rows(), event.particles["vz"])
            counts.update(zip(*event.hits.layer[segments].tolist(), strict=True))
    if not counts:
        raise InputError(
            f"build.layer_pairs=learn needs truth, and the first {LEARNING_EVENTS} events "
            "have no true segment"
        )
    pairs: Pairs = []
    covered = 0
    for (inner, outer), count in counts.most_common():
        if covered < _COVERAGE * counts.total() and (outer, inner) not in pairs:
            pairs.append((inner, outer))
        covered += count
    log.info("learned %d layer pairs from %d true segments", len(pairs), counts.total())
    return sorted(pairs)
