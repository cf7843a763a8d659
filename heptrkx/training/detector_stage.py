"""Calibrating the track fit of a run from raw hits, before its network trains."""

import logging
from collections.abc import Collection, Iterator

from heptrkx.data.field_maps import given_field
from heptrkx.data.hits.reading import require_raw
from heptrkx.data.messages import held_messages
from heptrkx.event.calibration import Calibration
from heptrkx.event.geometry import Geometry
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.reconstruction.fitting.calibrating import calibrate
from heptrkx.reconstruction.fitting.sample import Sample
from heptrkx.reconstruction.graphs.builder import Events
from heptrkx.runs.detector_file import SavedDetector, read_detector, save_detector
from heptrkx.runs.folder import RunFolder
from heptrkx.settings.data import DataSettings

log = logging.getLogger(__name__)


def calibrate_run(
    folder: RunFolder, events: Events, geometry: Geometry | None, field: float | str | None
) -> tuple[Calibration, bool]:
    """Return the run's calibration, and whether it has just been fitted and saved."""
    saved = read_detector(folder) if folder.has_checkpoints else None
    if saved and saved.given_field == field:
        return saved.calibration, False
    log.info("stage: the field, the material and the resolutions, for the track fit")
    with held_messages():  # reading these events has said them once
        sample = Sample.of(events())
    save_detector(folder, SavedDetector(calibrate(sample, geometry, given_field(field)), field))
    saved = read_detector(folder)  # as rounded, so that a resumed run has the same
    assert saved
    log.info("%s", saved.calibration.field.statement())
    return saved.calibration, True


def events_named(names: Collection[str], data: DataSettings) -> Iterator[tuple[Hits, Truth]]:
    """Read those of data.train's raw events again."""
    for hits, truth in require_raw(data.train or [], data).without_cells().every_event(data):
        if truth and hits.name in names:
            yield hits, truth
