"""Fitting the layers and both passes' windows to the true tracks of some training events."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from heptrkx.construction import layer_pairs
from heptrkx.construction.method import Events
from heptrkx.construction.segments import is_target
from heptrkx.construction.stages import PROMPT
from heptrkx.construction.triplets.layers import ON_THE_BEAM, Layer, Layers
from heptrkx.construction.triplets.truth import segments_of
from heptrkx.construction.triplets.windows import Limits, Windows, needed
from heptrkx.data.hits import detector
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.indexing import chained
from heptrkx.errors import InputError
from heptrkx.settings.sections import BuildSettings

log = logging.getLogger(__name__)

_FEWEST_TRIPLETS, _ENOUGH_TRIPLETS = 100, 300_000
_MARGIN = 1.15  # on each window, since its quantile is of a finite sample
_RESOLUTIONS = np.geomspace(0.005, 20, 25)  # mm
_SKIP_SHARE = 0.005  # of the hits are taken to be missing, whether or not any is in training
# For each pass: the share of true segments that its layer pairs hold. The second does without the
# rare ones, which would double its time for the sake of a particle in several thousand.
_LAYER_COVERAGE = (0.9993, 0.99)
_WIDER = Limits(1, 3, 1.25, 1.25)  # the least that the second pass's windows are of the first's


class _Sample(NamedTuple):
    """True triplets of the particles above the pT target."""

    ends: np.ndarray  # [3, 3, T] r, phi and z; inner, middle and outer
    layers: np.ndarray  # [3, T] layer numbers
    clusters: np.ndarray  # [3, 3, T] the columns of RawEvent.clusters
    prompt: np.ndarray  # bool [T]


def fit_windows(events: Events, settings: BuildSettings) -> tuple[Layers, list[Windows]]:
    """`events` gives the same labelled events each time that it is called."""
    sample, counts = _collect(events(), settings)
    layers = _layers(sample, counts)
    charges = (layers.low_charge_of(event) for _, event in zip(range(5), events(), strict=False))
    if known := [charge for charge in charges if charge is not None]:
        layers = dataclasses.replace(layers, low_charge=float(np.median(known)))
    limits, resolution = _both_passes(sample.ends, sample.prompt, settings)
    passes = [
        Windows(own, resolution, _commonest(layers, coverage, settings))
        for own, coverage in zip(limits, _LAYER_COVERAGE, strict=True)
    ]
    if settings.windows_by_layer:
        passes = _by_layer(passes, sample, layers, settings)
    for number, (usual, _, pairs, _) in enumerate(passes, 1):
        log.info(
            "pass %d, fitted to %d true triplets: %d layer pairs, dphi/dr within %.2g a mm, z0 "
            "within %.0f mm, a kink of %.2g in eta, and %.2g radians off the beam",
            *(number, len(sample.prompt), len(pairs), usual.bend, usual.z0, usual.kink),
            usual.angle,
        )
    return layers, passes if settings.second_pass else passes[:1]


def _both_passes(
    ends: np.ndarray, prompt: np.ndarray, settings: BuildSettings
) -> tuple[list[Limits], float]:
    """Their limits, and the resolution with which the first lets fewest fakes pass."""
    first, keep = ends[..., prompt] if prompt.any() else ends, settings.window_efficiency
    options = {float(each): _limits(first, each, keep) for each in _RESOLUTIONS}
    resolution = min(options, key=lambda each: _fakes(first, options[each], each))
    if settings.second_efficiency:
        return [
            options[resolution],
            _limits(ends, resolution, settings.second_efficiency),
        ], resolution
    second = np.maximum(_limits(ends, resolution, keep), np.multiply(options[resolution], _WIDER))
    return [options[resolution], Limits(*second.tolist())], resolution


def _by_layer(
    passes: list[Windows], sample: _Sample, layers: Layers, settings: BuildSettings
) -> list[Windows]:
    """A layer that is in the middle of too few triplets keeps the windows of the whole."""
    tables = [windows.table(len(layers.each)) for windows in passes]
    for place, layer in enumerate(layers.each):
        if (own := sample.layers[1] == layer.number).sum() >= _FEWEST_TRIPLETS:
            limits, resolution = _both_passes(sample.ends[..., own], sample.prompt[own], settings)
            for table, each in zip(tables, limits, strict=True):
                table[place] = *each, resolution
    return [x._replace(by_layer=table.tolist()) for x, table in zip(passes, tables, strict=True)]


def _chosen_hits(event: RawEvent, settings: BuildSettings) -> np.ndarray:
    if not event.has_layers:
        raise InputError(
            f"{event.name} has no layer ids, which build.method=triplets needs. Name their column: "
            "--set data.columns.layer_id=NAME"
        )
    chosen = event.hits.r > ON_THE_BEAM
    if pairs := layer_pairs.listed(settings):
        return chosen & np.isin(event.hits.layer, pairs)
    if detector.trackml_scale(event.take(chosen).hits, [1]):
        return chosen & np.isin(event.hits.layer, layer_pairs.trackml_pairs(settings))
    return chosen


def _collect(
    events: Iterable[RawEvent], settings: BuildSettings
) -> tuple[_Sample, dict[tuple[int, int], float]]:
    """Also how often a track goes from one layer to another."""
    parts: list[_Sample] = []
    steps, skips = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for event in events:
        assert event.particles is not None
        if settings.pt_target and "pt" not in event.particles and not parts:
            log.warning("the truth has no momenta, so the windows are fitted to all particles")
        wanted = is_target(event, settings.pt_target)
        segments = segments_of(event, wanted, _chosen_hits(event, settings))
        triplets = chained(segments, segments)
        triplets = triplets[:, (np.diff(event.hits.r[triplets], axis=0) > 0).all(axis=0)]
        layers = event.hits.layer[triplets]
        steps.update(zip(*event.hits.layer[segments].tolist(), strict=True))
        skips.update(zip(*layers[[0, 2]].tolist(), strict=True))
        clusters = np.zeros((len(event.hit_id), 3)) if event.clusters is None else event.clusters
        born = event.particles.get("vr", 0 * wanted)[event.particle_rows()[triplets[0]]]
        ends = np.stack(event.hits[:3])[:, triplets]
        parts.append(_Sample(ends, layers, clusters.T[:, triplets], ~(born > PROMPT)))
        if (count := sum(len(part.prompt) for part in parts)) >= _ENOUGH_TRIPLETS:
            break
    if count < _FEWEST_TRIPLETS:
        raise InputError(
            f"the training events have {count} true triplets of particles above "
            f"build.pt_target={settings.pt_target or 0:g} GeV, and fitting the windows needs "
            f"{_FEWEST_TRIPLETS}. Give more events, or lower the target."
        )
    counts = {pair: steps[pair] + _SKIP_SHARE * skips[pair] for pair in steps | skips}
    counts = dict.fromkeys(layer_pairs.listed(settings), 0.0) | counts
    return _Sample(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))), counts


def _layers(sample: _Sample, counts: dict[tuple[int, int], float]) -> Layers:
    r, _, z = sample.ends
    cot = np.broadcast_to(np.abs((z[2] - z[0]) / (r[2] - r[0])), r.shape)
    each = []
    for number in np.unique(sample.layers).tolist():
        own = sample.layers == number
        is_barrel = bool(np.ptp(z[own]) > np.ptp(r[own]))
        layer = Layer(number, is_barrel, float(np.median((r if is_barrel else z)[own])))
        if (own := own & (sample.clusters[2] > 0)).any():
            slope = cot[own] if is_barrel else 1 / np.maximum(cot[own], 1e-3)
            _, length, charge = sample.clusters[:, own]
            layer = layer._replace(
                charge=float(np.median(charge / np.hypot(1, slope))),
                cells_per_slope=float((length - 1).sum() / max(slope.sum(), 1e-3)),
            )
        each.append(layer)
    place, total = {layer.number: at for at, layer in enumerate(each)}, sum(counts.values())
    steps = [
        (place[inner], place[outer], count / total)
        for (inner, outer), count in sorted(counts.items(), key=lambda x: (-x[1], x[0]))
        if inner in place and outer in place
    ]
    return Layers(each, steps)


def _commonest(layers: Layers, coverage: float, settings: BuildSettings) -> list[tuple[int, int]]:
    if named := layer_pairs.listed(settings):
        numbers = layers.column("number").tolist()
        return [(a, b) for a, b, _ in layers.steps if (numbers[a], numbers[b]) in named]
    before = np.cumsum([0] + [share for *_, share in layers.steps])
    return sorted(
        step[:2] for step, held in zip(layers.steps, before, strict=False) if held < coverage
    )


def _limits(ends: np.ndarray, resolution: float, keep: float) -> Limits:
    def quantile(needs: np.ndarray) -> float:
        return max(float(np.quantile(needs, keep)) * _MARGIN, 0.0)

    bend = quantile(needed(ends, resolution, 0.0).bend)
    return Limits(*map(quantile, needed(ends, resolution, bend)))


def _fakes(ends: np.ndarray, limits: Limits, resolution: float) -> float:
    """In step with how many fake triplets would pass: the product of the windows' widths."""
    inner, outer = ends[0, :-1], ends[0, 1:]
    dr = outer - inner
    pair = dr * (limits.bend + limits.angle / outer) + resolution / inner
    slope = (limits.angle * dr / (inner * outer) + resolution / (inner * dr)).sum(axis=0)
    kink = (limits.kink + resolution / dr).sum(axis=0)
    return float(np.mean(pair[0] * slope * kink * dr[1] ** 2))
