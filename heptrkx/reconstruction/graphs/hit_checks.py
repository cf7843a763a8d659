"""Holding an event's hits against the detector that a builder was fitted to."""

import numpy as np

from heptrkx.data.hits.trackml_layers import layer_ids
from heptrkx.errors import InputError
from heptrkx.event.detector import NEAR, Detector, Extent
from heptrkx.event.geometry import Geometry, depth_of
from heptrkx.event.hits import NO_LAYER, Hits

ON_THE_BEAM = 0.01  # mm. A hit with a smaller r has no phi to speak of, and is joined to nothing.
ENOUGH_HITS = 20  # to say anything of an event as a whole
_OTHER_SIZE = 5  # times the training hits' distance from the axis, and along it
_BUSIER = 2  # times the hits of the largest training event


def check_hits(detector: Detector, hits: Hits) -> tuple[str, ...]:
    """Refuse hits of another detector, and return warnings of lesser differences."""
    needs_layers = any(layer.number != NO_LAYER for layer in detector.layers)
    for kind, is_missing in (
        ("layer", needs_layers and not hits.has_layers),
        ("module", detector.has_modules and hits.module_id is None and len(hits)),
    ):
        if is_missing:
            raise InputError(
                f"its hits have no {kind} ids, which these graphs are built from. Name their "
                f"column: --set data.columns.{kind}_id=NAME"
            )
    given = 0 if hits.features is None else hits.features.shape[1]
    if given != (needed := len(detector.feature_scales.gain) if detector.feature_scales else 0):
        raise InputError(
            f"data.hit_features names {given} column(s), but these graphs are built with {needed}. "
            "They need a trained build.method, and the same columns as in training."
        )
    if len(hits) < ENOUGH_HITS or not detector.transitions:
        return ()
    misplaced, warnings = is_misplaced(detector, hits), list[str]()
    if len(misplaced) >= ENOUGH_HITS and misplaced.mean() > 0.5:
        raise InputError(
            f"{misplaced.mean():.0%} of its hits are not where the layers were in training. So "
            "they are of another detector, or in other units (data.units.length)."
        )
    _check_layers_are_known(detector, hits)
    if misplaced.sum() > max(ENOUGH_HITS, 0.02 * len(misplaced)):
        warnings.append("some hits are not where the layers were in training")
    if detector.extent and len(hits) > _BUSIER * detector.extent.most_hits:
        warnings.append(
            f"there are over {_BUSIER} times as many hits as in the largest training event, "
            f"which had {detector.extent.most_hits:,}, so more tracks may be lost"
        )
    return tuple(warnings)


def is_misplaced(detector: Detector, hits: Hits) -> np.ndarray:
    """Mark the hits that are far from their right place, among those for which it is known."""
    if detector.geometry and detector.extent:
        return _is_outside(detector.geometry, detector.extent, hits)
    offsets = detector.offsets(hits)
    return offsets[~np.isnan(offsets) & (hits.r > ON_THE_BEAM)] > NEAR


def _is_outside(geometry: Geometry, extent: Extent, hits: Hits) -> np.ndarray:
    """Mark the hits beyond the training hits, or all if they fill only a corner of the detector."""
    local, outside, shrunk = geometry.local(hits.position), np.zeros(len(hits), bool), True
    for values, known in (
        (depth_of(local, "radius"), extent.radii),
        (local[:, 2], extent.lengthwise),
    ):
        margin = NEAR * (known[-1] - known[0]) + geometry.step
        outside |= (values < known[0] - margin) | (values > known[-1] + margin)
        least = min(np.abs(known).max() / _OTHER_SIZE, np.quantile(np.abs(known), 0.25))
        shrunk &= np.abs(values).max() < least
    return outside | shrunk


def _check_layers_are_known(detector: Detector, hits: Hits) -> None:
    """Refuse an event on unknown layers. Lesser shares of those are left to the event check."""
    if any(len(detector.layers) in each[:2] for each in detector.transitions):
        return  # training had hits on layers that it does not list
    unknown = (detector.places(hits) < 0).mean()
    if unknown == 1 or (detector.geometry and unknown > 0.5):
        volumes = np.unique([layer_ids(layer.number)[0] for layer in detector.layers])
        raise InputError(
            f"{unknown:.0%} of its {len(hits):,} hits are on none of the layers that the model was "
            f"trained on, which are in volume(s) {', '.join(map(str, volumes))}"
        )
