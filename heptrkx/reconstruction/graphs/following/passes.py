"""Choosing a detector's passes from its true tracks, and fitting the windows of each."""

import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from heptrkx.data.indexing import evenly_spaced, rows_of
from heptrkx.event.calibration import BENDING, Calibration
from heptrkx.event.detector import Detector
from heptrkx.event.geometry import wrap
from heptrkx.reconstruction.graphs.triplets.fitting import (
    FEWEST_TRIPLETS,
    TrueTriplets,
    best_resolution,
    commonest_pairs,
    limits_for,
)
from heptrkx.reconstruction.graphs.triplets.windows import Limits, Windows
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

BEAM_OFFSET = 1.0  # mm from the axis, that a model allows for


class Aim(NamedTuple):
    """A particle has several triplets and needs only one, so windows can be narrow. The first
    pass's are not, since `tracks.min_pt` may leave it the only one."""

    name: str  # of its filter's folder under stages/
    efficiency: float  # the share of its particles' triplets that each window keeps
    coverage: float  # the share of their segments that its layer pairs hold
    origin: Literal["at the beam", "away from the beam", "anywhere"]
    pt: float = 0.0  # GeV, above which its particles are
    # The most that their triplets turn around the beam, as r dphi / dr. The few that turn further
    # would widen the windows tenfold.
    steepest: float = np.inf
    seeds_everywhere: bool = False  # if not, only in the layers that measure most finely


AIMS = [
    Aim("stiff_filter", 0.999, 0.998, "at the beam", pt=0.9),
    Aim("medium_filter", 0.99, 0.97, "at the beam", pt=0.4),
    Aim("filter", 0.995, 0.995, "at the beam"),
    Aim("displaced_filter", 0.95, 0.97, "away from the beam", steepest=1, seeds_everywhere=True),
    Aim("last_filter", 0.996, 0.9993, "anywhere", steepest=2),
]

_COARSER = 5  # times the error of the finest layers, from which a layer is left to following
_FEWEST_FINE = 0.1  # of the triplets, that must be in the finest layers for only those to seed
_WORTH_A_PASS = 0.1  # of the prompt particles, that a pass by pT must take, and must leave
_BUSY = 20_000  # hits of an event, below which passes by pT would save no time
_USUAL_FIELD = 2.0  # tesla, by which curvatures stand for momenta that the truth lacks
_TO_CHOOSE_BY = 2000  # triplets, for a layer's resolution


class Reach(NamedTuple):
    """Which particles the passes up to one have sought."""

    pt: float  # GeV, above which they are
    share: float  # of all that the model seeks


def fit_passes(
    sample: TrueTriplets,
    detector: Detector,
    calibration: Calibration,
    settings: BuildSettings,
    hits_an_event: float,
) -> tuple[list[Windows], list[Reach]]:
    sample = _off_the_axis(sample)
    sample = sample._replace(pt=np.where(np.isnan(sample.pt), _pt_by_curvature(sample), sample.pt))
    is_fine = np.isin(sample.layers, _finest_layers(calibration, sample)).all(axis=0)
    is_fine |= is_fine.mean() < _FEWEST_FINE
    r, phi, _ = sample.ends
    steepness = np.abs(wrap(np.diff(phi, axis=0)) / np.diff(r, axis=0) * r[1:]).max(axis=0)
    born = {"at the beam": sample.prompt, "away from the beam": ~sample.prompt, "anywhere": True}
    chosen, target, before = list[tuple[Aim, TrueTriplets]](), settings.target_pt or 0.0, 0.0
    for aim in AIMS:
        if hits_an_event <= _BUSY and aim.seeds_everywhere:  # which can afford far wider windows
            aim = aim._replace(efficiency=0.99, coverage=0.997, steepest=4)
        wanted = born[aim.origin] & (is_fine | aim.seeds_everywhere) & (steepness < aim.steepest)
        own = sample.take(wanted & (sample.pt >= aim.pt))
        share = len(own.pt) / max(wanted.sum(), 1)
        is_useful = not aim.pt or (
            aim.pt > target and before + _WORTH_A_PASS < share < 1 - _WORTH_A_PASS
        )
        is_needed = hits_an_event > _BUSY or not aim.pt
        if is_useful and is_needed and len(own.pt) >= FEWEST_TRIPLETS:
            chosen, before = [*chosen, (aim, own)], share
    windows, reaches = list[Windows](), list[Reach]()
    for aim, own in chosen or [(AIMS[-1], sample)]:
        windows.append(_windows(aim, own, detector, settings))
        reaches.append(Reach(max(aim.pt, target), float((sample.pt >= aim.pt).mean())))
        log.info(
            "pass %d is for particles %s that are born %s, and seeds in %d layers",
            *(len(windows), f"above {pt:g} GeV" if (pt := reaches[-1].pt) else "of any pT"),
            *(aim.origin, len(np.unique(windows[-1].pairs))),
        )
    return windows, reaches


def _off_the_axis(sample: TrueTriplets) -> TrueTriplets:
    """Move the triplets, so that the windows allow for a beam that is not quite on the axis."""
    r, phi, z = sample.ends
    moved = r * np.exp(1j * phi) + np.linspace(0, BEAM_OFFSET, r.shape[1])
    return sample._replace(ends=np.stack([np.abs(moved), np.angle(moved), z])).take(
        (np.diff(np.abs(moved), axis=0) > 0).all(axis=0)
    )


def _windows(
    aim: Aim, sample: TrueTriplets, detector: Detector, settings: BuildSettings
) -> Windows:
    def limits(own: TrueTriplets) -> list[float]:
        some = own.ends[..., evenly_spaced(len(own.pt), _TO_CHOOSE_BY)]
        resolution = best_resolution(some, aim.efficiency)
        return [*limits_for(own.ends, resolution, aim.efficiency), resolution]

    usual, by_layer = limits(sample), []
    for layer in detector.layers:
        around = sample.take(sample.layers[1] == layer.number)
        by_layer.append(limits(around) if len(around.pt) >= FEWEST_TRIPLETS else usual)
    used = np.unique(rows_of(sample.layers.ravel(), detector.column("number")))
    steps = [each for each in detector.transitions if each[0] in used and each[1] in used]
    pairs = commonest_pairs(Detector(detector.layers, steps), aim.coverage, settings)
    return Windows(Limits(*usual[:-1]), usual[-1], pairs, by_layer, aim.name)


def _finest_layers(calibration: Calibration, sample: TrueTriplets) -> Sequence[int]:
    """Those that measure about as finely, in their worse direction, as the best tenth of hits."""
    numbers = np.array([each.layer for each in calibration.surfaces])
    errors = np.array([max(each.sigma_u, each.sigma_v) for each in calibration.surfaces])
    finest = np.quantile(errors[rows_of(sample.layers[1], numbers)], 0.1)
    return numbers[errors < _COARSER * finest].tolist()


def _pt_by_curvature(sample: TrueTriplets) -> np.ndarray:
    a, b, c = sample.ends[0] * np.exp(1j * sample.ends[1])
    curvature = 2 * np.abs(np.sin(np.angle((c - b) / (b - a)))) / np.abs(c - a)
    return BENDING * _USUAL_FIELD / (curvature + 1e-9)
