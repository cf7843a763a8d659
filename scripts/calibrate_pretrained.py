"""Give a pretrained model the detector of TrackML's real events, and calibrate its tracks' score.

The layers and the field are fitted to simulated events. The real events scatter less than those, so
the material and the resolutions are then fitted to the real event's particles with phi below 0.
Benchmarks report on its other half.
"""

import argparse
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from heptrkx.data.hits.reading import require_raw
from heptrkx.event.graph import NOISE
from heptrkx.event.hits import Hits
from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import Truth
from heptrkx.inference.evaluation import evaluate
from heptrkx.inference.trained_run import TrainedRun
from heptrkx.performance.fit_quality import median_misfits, misfit_counts
from heptrkx.performance.track_tally import TrackTally
from heptrkx.reconstruction.fitting.calibrating import calibrate, with_material_of
from heptrkx.reconstruction.fitting.sample import Sample
from heptrkx.reconstruction.fitting.stage import fitted
from heptrkx.runs.detector_file import SavedDetector, save_detector
from heptrkx.runs.folder import RunFolder
from heptrkx.settings.data import DataSettings
from heptrkx.simulation.particles import find_tables
from heptrkx.tasks.scores import LabelledEvent
from scripts.make_pretrained import TABLES, WIDE, simulate

_FITTING, _VALIDATING, _SEED = 12, 8, 100  # events; no model has trained on those of this seed


def events_in(folder: Path) -> Iterator[tuple[Hits, Truth]]:
    for hits, truth in (
        require_raw(folder, DataSettings()).without_cells().every_event(DataSettings())
    ):
        assert truth
        yield hits, truth


def tuning_half(hits: Hits, truth: Truth) -> tuple[Hits, Truth]:
    is_kept = np.append(truth.column("phi") < 0, False)[truth.particle_rows]
    return hits, dataclasses.replace(truth, particle_id=np.where(is_kept, truth.particle_id, NOISE))


def record_validation(model: Path, validating: Path, real: Sample) -> None:
    """The usual chi2 is set half way between those of simulated and real tracks, so both pass."""
    run = TrainedRun(model, "latest", {})
    tally, fitter = TrackTally(run.config.tracks, run.task.score_cut), run.fitter
    assert fitter

    def add(event: LabelledEvent) -> None:
        assert event.truth
        tally.add(dataclasses.replace(event.findings, fitter=fitter), event.labels, event.truth)

    evaluate(run, validating, add)
    record, checkpoint = tally.record_of_the_fit(), run.checkpoint
    tracks = Tracks(len(real.hits), real.tracks.hits, real.tracks.offsets)
    of_real = median_misfits(misfit_counts(fitted(real.hits, tracks, fitter)[0]))
    both = np.array([record["misfit"], of_real])
    print(f"{model}: misfits of {both[0].round(2)} in simulation, {both[1].round(2)} in reality")
    checkpoint.progress["reference"] |= record | {"misfit": np.sqrt(both.prod(axis=0)).tolist()}
    run.folder.checkpoints.save(checkpoint, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="a folder with full-event/ and particles/")
    parser.add_argument("models", type=Path, nargs="+", help="their folders")
    arguments = parser.parse_args()
    tables = find_tables(arguments.raw / "particles")[:TABLES]
    real = Sample.of(tuning_half(*each) for each in events_in(arguments.raw / "full-event"))
    with tempfile.TemporaryDirectory() as work:
        fitting, validating = Path(work, "fitting"), Path(work, "validating")
        simulate(fitting, tables, _FITTING, _SEED, **WIDE, field="solenoid")
        simulate(validating, tables, _VALIDATING, _SEED + 1, **WIDE, field="solenoid")
        calibration = with_material_of(real, calibrate(Sample.of(events_in(fitting)), None, None))
        for model in arguments.models:
            save_detector(RunFolder(model), SavedDetector(calibration, None))
            record_validation(model, validating, real)


if __name__ == "__main__":
    main()
