"""Which layers the builder joins: TrackML's, a user's table, or what true tracks show."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from heptrkx.construction.hit_selection import select_hits
from heptrkx.construction.segments import true_segments
from heptrkx.data.geometry import Hits
from heptrkx.data.hits import detector
from heptrkx.data.hits.raw_event import NO_LAYER, RawEvent
from heptrkx.data.tables.csv_file import read_table
from heptrkx.errors import InputError
from heptrkx.settings.sections import BuildSettings
from heptrkx.system.user_paths import user_path

log = logging.getLogger(__name__)

Pairs = list[tuple[int, int]]  # inner and outer layer numbers

COLUMNS = ("inner_volume_id", "inner_layer_id", "outer_volume_id", "outer_layer_id")
LEARNING_EVENTS = 10
_BY_DISTANCE = [(NO_LAYER, NO_LAYER)]
_NAME_PAIRS = "Name the pairs: --set 'build.layer_pairs=[[VOLUME, LAYER, VOLUME, LAYER], ...]'"
_COVERAGE = 0.995  # the commonest pairs that hold this share of true segments are kept


class Joining(NamedTuple):
    pairs: Pairs
    is_trackml: bool  # whether the hits are of that detector

    @property
    def by_distance(self) -> bool:
        return self.pairs == _BY_DISTANCE


def resolve(settings: BuildSettings, events: Sequence[RawEvent]) -> Joining:
    """`events` are the first few, which tell what detector it is."""
    events = [event for event in events if len(event.hit_id)]
    is_trackml = all(detector.trackml_scale(event.hits, [1]) for event in events)
    if not all(event.has_layers for event in events):
        if settings.layer_pairs is not None:
            raise InputError(
                "build.layer_pairs needs hits with layer ids. Name their column with "
                "data.columns.layer_id, or join hits by distance: --set build.layer_pairs=null"
            )
        log.info(
            "the hits have no layer ids, so each is joined to those further out within "
            "build.max_length=%g mm",
            settings.max_length,
        )
        return Joining(_BY_DISTANCE, False)
    if settings.layer_pairs == "learn":
        return Joining(_learn(settings, events), is_trackml)
    if settings.layer_pairs is not None:
        return Joining(listed(settings), is_trackml)
    if is_trackml:
        return Joining(trackml_pairs(settings), True)
    if all(event.particles is not None for event in events):
        log.info(
            "the hits are not of TrackML's detector, so the layer pairs are learned from truth"
        )
        return Joining(_learn(settings, events), False)
    log.warning(
        "the hits are not of TrackML's detector and have no truth, so the layer pairs are those "
        "that straight tracks from the origin cross in turn; build.layer_pairs can name others"
    )
    hits = Hits(*map(np.concatenate, zip(*(event.hits for event in events), strict=True)))
    pairs = detector.numbered(detector.crossed_in_turn(detector.surfaces_of(hits)))
    if not pairs:
        raise InputError(f"no straight track from the origin crosses two layers. {_NAME_PAIRS}")
    return Joining(pairs, False)


def trackml_pairs(settings: BuildSettings) -> Pairs:
    pixel = settings.detector == "pixel"
    return detector.numbered(detector.PIXEL_PAIRS if pixel else detector.full_pairs())


def listed(settings: BuildSettings) -> Pairs:
    """Those that the user has named, if any."""
    if (given := settings.layer_pairs) is None or given == "learn":
        return []
    if isinstance(given, str):
        table = read_table(user_path(given), dict.fromkeys(COLUMNS, int))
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
    return [[part for layer in pair for part in detector.layer_ids(layer)] for pair in pairs]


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
            "learning the layer pairs needs truth, and the first events have no true segment. "
            + _NAME_PAIRS
        )
    pairs: Pairs = []
    covered = 0
    for (inner, outer), count in counts.most_common():
        if covered < _COVERAGE * counts.total() and (outer, inner) not in pairs:
            pairs.append((inner, outer))
        covered += count
    log.info("learned %d layer pairs from %d true segments", len(pairs), counts.total())
    return sorted(pairs)
