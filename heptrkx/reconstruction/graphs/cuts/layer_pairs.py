"""Which layers the builder joins: TrackML's, a user's table, or what true tracks show."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from heptrkx.data.hits import trackml_layers
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.tables.csv_file import read_table
from heptrkx.errors import InputError
from heptrkx.event.detector import Layer
from heptrkx.event.hits import NO_LAYER, Hits
from heptrkx.event.truth import Truth
from heptrkx.reconstruction.graphs.truth import crossings, true_segments
from heptrkx.settings.sections import BuildSettings
from heptrkx.system.user_paths import user_path

log = logging.getLogger(__name__)

Pairs = list[tuple[int, int]]  # inner and outer layer numbers

COLUMNS = ("inner_volume_id", "inner_layer_id", "outer_volume_id", "outer_layer_id")
BY_DISTANCE = [(NO_LAYER, NO_LAYER)]
_NAME_PAIRS = "Name the pairs: --set 'build.layer_pairs=[[VOLUME, LAYER, VOLUME, LAYER], ...]'"
_COVERAGE = 0.995  # the commonest pairs that hold this share of true segments are kept


def choose(settings: BuildSettings, events: Sequence[RawEvent], is_trackml: bool) -> Pairs:
    """Take the pairs that the settings name, or else those that suit the first events."""
    if not all(event.hits.has_layers for event in events):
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
        return BY_DISTANCE
    if settings.layer_pairs == "learn":
        return _learn(settings, events)
    if settings.layer_pairs is not None or is_trackml:
        return listed(settings) or trackml_pairs(settings)
    if all(event.truth for event in events):
        log.info(
            "the hits are not of TrackML's detector, so the layer pairs are learned from truth"
        )
        return _learn(settings, events)
    log.warning(
        "the hits are not of TrackML's detector and have no truth, so the layer pairs are those "
        "that straight tracks from the origin cross in turn; build.layer_pairs can name others"
    )
    surfaces = trackml_layers.surfaces_of([event.hits for event in events])
    pairs = trackml_layers.numbered(trackml_layers.crossed_in_turn(surfaces))
    if not pairs:
        raise InputError(f"no straight track from the origin crosses two layers. {_NAME_PAIRS}")
    return pairs


def trackml_pairs(settings: BuildSettings) -> Pairs:
    if settings.detector == "pixel":
        return trackml_layers.numbered(trackml_layers.PIXEL_PAIRS)
    return trackml_layers.numbered(trackml_layers.full_pairs())


def other_trackml_layers(chosen: Pairs | np.ndarray) -> list[Layer]:
    return [x for x in trackml_layers.trackml_layers() if x.number not in np.asarray(chosen)]


def listed(settings: BuildSettings) -> Pairs:
    """Return the pairs that `build.layer_pairs` names, in itself or in a file."""
    if (given := settings.layer_pairs) is None or given == "learn":
        return []
    if isinstance(given, str):
        table = read_table(user_path(given), dict.fromkeys(COLUMNS, int))
        given = list(zip(*(table[name].tolist() for name in COLUMNS), strict=True))
    pairs = list(dict.fromkeys(trackml_layers.numbered([(row[:2], row[2:]) for row in given])))
    if not pairs:
        raise InputError("build.layer_pairs has no rows")
    for inner, outer in pairs:
        if (outer, inner) in pairs:
            raise InputError(f"build.layer_pairs joins {as_rows([(inner, outer)])[0]} both ways")
    return pairs


def as_rows(pairs: Pairs) -> list[list[int]]:
    """Write pairs in the form that `build.layer_pairs` takes."""
    return [[part for layer in pair for part in trackml_layers.layer_ids(layer)] for pair in pairs]


def chosen_by_truth(hits: Hits, truth: Truth | None, pt_min: float | None) -> np.ndarray:
    """Mark the first hit on each layer of the particles above `pt_min`, or all hits for None."""
    if pt_min is None:
        return np.ones(len(hits), bool)
    if truth is None or "pt" not in truth.particles:
        raise InputError(
            f"build.pt_min needs truth with momenta, and {hits.name} has none. "
            "To keep all hits: --set build.pt_min=null"
        )
    rows, starts = crossings(hits, truth.rows_above(pt_min), truth.particles["vz"])
    return np.isin(np.arange(len(hits)), rows[starts])


def _learn(settings: BuildSettings, events: Iterable[RawEvent]) -> Pairs:
    counts: Counter[tuple[int, int]] = Counter()
    for hits, truth in events:
        if truth:
            is_chosen = chosen_by_truth(hits, truth, settings.pt_min)
            particle = np.where(is_chosen, truth.particle_rows, -1)
            segments = true_segments(hits, particle, truth.particles["vz"])
            counts.update(zip(*hits.layer[segments].tolist(), strict=True))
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
