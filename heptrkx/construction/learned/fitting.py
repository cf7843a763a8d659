"""Fitting the geometry, the layers, the kinks and the features' scales to the true tracks."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heptrkx.construction.learned.detector import Detector, PlacedHits
from heptrkx.construction.learned.features import VERTEX, fit_scaling
from heptrkx.construction.learned.kernel import Kinks, NeighbourSearch, Scaling
from heptrkx.construction.learned.paths import FEWEST_HITS, paths_of
from heptrkx.construction.method import Events
from heptrkx.construction.segments import is_target
from heptrkx.data.geometry_fit import fit_geometry, turns
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.indexing import chained, evenly_spaced
from heptrkx.errors import InputError
from heptrkx.fitted_geometry import SHORT, Geometry, cartesian, depth_of
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

_FEWEST_PARTICLES, _ENOUGH_TRIPLETS = 20, 200_000
_MOST_LAYERS = 255
_QUANTILES = np.linspace(0, 1, 33)
_HITS_AN_EVENT = 5000  # that the quantiles are taken of
_MARGIN = 1.5  # on the kinks, since their quantile is of a finite sample
_NO_KINKS = Kinks(1.0, 1.0, 0.0)


class Truth(NamedTuple):
    """Of an event's placed hits. Every pair has its earlier hit first."""

    particle: np.ndarray  # [N] from 0, or -1
    segments: np.ndarray  # [2, S] of the particles that the construction is fitted for


def truth_of(event: RawEvent, hits: PlacedHits, short: float, pt_target: float | None) -> Truth:
    particle = event.particle_rows()[hits.rows]
    wanted = np.append(is_target(event, pt_target), False)[particle] & hits.usable
    segments = paths_of(hits.local, np.where(wanted, particle, -1)).segments(short)
    return Truth(particle, np.sort(segments, axis=0))


def fit_detector(events: Events, settings: BuildSettings) -> tuple[Detector, Kinks, Scaling]:
    geometry = fit_geometry(_true_triplets(events, settings.pt_target))
    log.info("%s", geometry)
    detector = _with_steps(_outline(events, geometry), events, settings)
    points, features, vertices = [], [], []
    for hits, truth in _with_truth(events, detector, settings):
        triplets = chained(truth.segments, truth.segments)
        search = NeighbourSearch(hits, detector, None, truth.segments, _NO_KINKS, 1)
        points.append(hits.local[triplets])
        features.append(search.features_of(triplets.T))
        vertices += [features[-1][:, VERTEX]] if triplets.size else []
        if sum(map(len, features)) >= _ENOUGH_TRIPLETS:
            break
    if not sum(map(len, features)):
        raise InputError("no training particle's hits lie in a row, so there is nothing to fit")
    detector = dataclasses.replace(detector, vertex_spread=_vertex_spread(vertices))
    kinks = _fit_kinks(np.concatenate(points, axis=1), geometry, settings.segment_efficiency)
    return detector, kinks, fit_scaling(np.vstack(features), geometry.symmetric)


def _true_triplets(events: Events, pt_target: float | None) -> np.ndarray:
    """[3, T, 3] in x, y and z."""
    found, particles, count = list[np.ndarray](), 0, 0
    for event in events():
        assert event.particles is not None
        if pt_target and "pt" not in event.particles and not found:
            log.warning("the truth has no momenta, so build.pt_target chooses no particles")
        points, particle = cartesian(np.array(event.hits[:3])), event.particle_rows()
        wanted = np.zeros(len(points), bool)
        wanted[np.unique(points, axis=0, return_index=True)[1]] = True
        wanted &= np.append(is_target(event, pt_target), False)[particle]
        paths = paths_of(points, np.where(wanted, particle, -1))
        steps = paths.steps()[np.isfinite(paths.steps())]
        triplets = paths.triplets(SHORT * np.quantile(steps, 0.75) if len(steps) else 0)
        found.append(points[triplets])
        particles += len(np.unique(particle[triplets]))
        if (count := count + found[-1].shape[1]) >= _ENOUGH_TRIPLETS:
            break
    if particles < _FEWEST_PARTICLES:
        above = f" above build.pt_target={pt_target:g} GeV" if pt_target else ""
        raise InputError(
            f"the training events have {particles} particle(s){above} with {FEWEST_HITS} hits or "
            f"more, and build.method=learned needs {_FEWEST_PARTICLES} to learn from"
        )
    triplets = np.concatenate(found, axis=1)
    if np.median(np.linalg.norm(turns(triplets), axis=1)) > 1:
        raise InputError(
            "the hits of one particle id do not lie along a track: they typically turn by over 60 "
            "degrees. Check data.columns, and that a table of several events has an event_id."
        )
    return triplets


def _outline(events: Events, geometry: Geometry) -> Detector:
    """Where the hits are. Layer and module ids count only if every event has them."""
    samples, layers, sizes, has_layers, has_modules = [], Counter[int](), [], True, True
    for event in events():
        if not len(event.hit_id):
            continue
        sizes.append(len(event.hit_id))
        position = np.array(event.hits[:3])
        rows = np.lexsort(position)[evenly_spaced(sizes[-1], _HITS_AN_EVENT)]
        samples.append(geometry.local(position[:, rows]))
        layers.update(event.hits.layer.tolist())
        has_layers &= event.has_layers
        has_modules &= event.module_id is not None
    local = np.vstack(samples)
    measures = geometry.depth(local), depth_of(local, "radius"), local[:, 2]
    depths, radii, lengthwise = (np.quantile(each, _QUANTILES).tolist() for each in measures)
    commonest = sorted(layers, key=lambda layer: (-layers[layer], layer))[:_MOST_LAYERS]
    known = sorted(commonest) if has_layers else []
    return Detector(geometry, depths, radii, lengthwise, known, [], has_modules, max(sizes))


def _with_steps(detector: Detector, events: Events, settings: BuildSettings) -> Detector:
    counts = Counter[tuple[int, int]]()
    for hits, truth in _with_truth(events, detector, settings):
        counts.update(zip(*hits.table["layer"][truth.segments].tolist(), strict=True))
    steps = [(*pair, count / counts.total()) for pair, count in sorted(counts.items())]
    return dataclasses.replace(detector, steps=steps, segments=counts.total())


def _with_truth(
    events: Events, detector: Detector, settings: BuildSettings
) -> Iterator[tuple[PlacedHits, Truth]]:
    for event in events():
        hits = detector.place(event)
        yield hits, truth_of(event, hits, detector.geometry.short_step, settings.pt_target)


def _vertex_spread(events: list[np.ndarray]) -> float:
    """Between events that have one vertex each, given where their tracks pass the axis; or 0."""
    low, middle, high = np.transpose([np.quantile(each, [0.4, 0.5, 0.6]) for each in events])
    between = float(np.std(middle))
    return between if between > 2 * np.median(high - low) else 0.0


def _fit_kinks(triplets: np.ndarray, geometry: Geometry, efficiency: float) -> Kinks:
    """Their ratio is that of the usual kinks, and their size is to lose little of the target."""
    short = geometry.short_step
    room = 1 + (short / np.linalg.norm(np.diff(triplets, axis=0), axis=-1)).sum(axis=0)
    change = turns(triplets) / room[:, None]
    sizes = np.abs([change @ geometry.field, np.linalg.norm(change, axis=1)])
    usual = np.quantile(sizes, 0.9, axis=1) + 1e-5
    misfit = np.hypot(*(sizes / usual[:, None]))
    along_field, in_all = usual * np.quantile(misfit, 1 - (1 - efficiency) / 4) * _MARGIN
    return Kinks(max(float(along_field), 1e-4), max(float(in_all), 1e-4), short)
