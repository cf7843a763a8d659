"""The track fitter of a trained run."""

import logging
from collections.abc import Iterable

import numpy as np

from heptrkx.data.field_maps import given_field
from heptrkx.event.graph import NOISE
from heptrkx.event.hits import Hits
from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import Truth
from heptrkx.inference.trained_run import TrainedRun
from heptrkx.reconstruction.fitting.calibrating import calibrate
from heptrkx.reconstruction.fitting.sample import Sample
from heptrkx.reconstruction.track_fitter import TrackFitter

log = logging.getLogger(__name__)

_ENOUGH_TRACKS = 2000  # to estimate a detector from


def fitter_of(run: TrainedRun, first_events: Iterable[tuple[Hits, Tracks]]) -> TrackFitter:
    """Say which field it assumes. Only a run without a detector has the `first_events` read."""
    if not (fitter := run.fitter):
        log.warning(
            "%s has no fitted detector, so its material and resolutions are estimated from the "
            "first tracks, and tracks get no score. A run from raw hits gains one when its "
            "training command is run again.",
            run.folder.name,
        )
        field, events, count = given_field(run.config.tracks.field), [], 0
        for hits, tracks in first_events:
            ids = np.where(tracks.track_id, tracks.track_id, NOISE)
            events.append((hits, Truth(ids, {"particle_id": np.arange(len(tracks)) + 1})))
            if (count := count + len(tracks)) >= _ENOUGH_TRACKS:
                break
        fitter = TrackFitter(
            calibrate(Sample.of(events), run.signature.geometry, field), run.threads
        )
    field = fitter.calibration.field
    is_lacking = field.source == "unknown" or not field.has_sign
    log.log(logging.WARNING if is_lacking else logging.INFO, "%s", field.statement())
    return fitter
