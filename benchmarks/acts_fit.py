"""ACTS's Kalman fitter on given tracks of our simulated events.

It knows the true geometry, material and field. As in ACTS's own example of truth tracking, it
starts from the true parameters, smeared.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import acts
import acts.examples
import numpy as np
import pandas as pd

from benchmarks.acts_chain import Feeder, measurements
from heptrkx.simulation import fatras

_UNITS, _QUIET = acts.UnitConstants, acts.logging.FATAL


def fit_with_acts(
    hits_file: Path,
    hit_ids: list[np.ndarray],
    pions: dict[str, np.ndarray],
    field: str,
    pixel_errors: Mapping[int, tuple[float, float]],
) -> tuple[np.ndarray, float]:
    """Return [T, 5] parameters, with NaN where the fit failed, and its seconds on one core.

    `pixel_errors` has each pixel volume's two resolutions, along its modules' axes.
    """
    table = measurements(hits_file, whole=True)
    volume = fatras.modules()["volume_id"][table["geometry_id"]].to_numpy()
    for number, errors in pixel_errors.items():
        table.loc[volume == number, ["var_u", "var_v"]] = np.square(errors)
    row = pd.Series(np.arange(len(table)), table["hit_id"])
    tracks = _Tracks([row[ids].tolist() for ids in hit_ids])
    with tempfile.TemporaryDirectory() as folder:
        typed = pions | {"particle_type": np.full(len(hit_ids), 211)}
        particles = fatras.particle_table(typed, np.random.default_rng(0))
        particles["particle_id_pv"] = np.arange(len(particles)) + 1  # each has its own vertex
        particles.to_csv(Path(folder, "event000000000-particles.csv"), index=False)
        job, results = fatras.sequencer(folder), _Results(tracks)
        names = {"inputStem": "particles", "outputParticles": "particles"}
        job.addReader(acts.examples.CsvParticleReader(level=_QUIET, inputDir=folder, **names))
        algorithms = [Feeder([table]), tracks, *_fitting(field), results]
        for algorithm in algorithms:
            job.addAlgorithm(algorithm)
        job.run()
        timing = pd.read_csv(Path(folder, "timing.csv"), index_col=0)["time_total_s"]
    return results.parameters, float(timing["Algorithm:TrackFittingAlgorithm"])


def _fitting(field: str) -> list[Any]:
    examples = acts.examples
    kalman = examples.makeKalmanFitterFunction(
        fatras.generic_detector()[1],
        fatras.magnetic_field(field),
        multipleScattering=True,
        energyLoss=True,
        reverseFilteringMomThreshold=0.0,
        reverseFilteringCovarianceScaling=100.0,
        freeToBoundCorrection=examples.FreeToBoundCorrection(False),
        chi2Cut=float("inf"),
        useJosephFormulation=False,
        level=_QUIET,
    )
    return [
        examples.ParticleTrackParamExtractor(
            level=_QUIET, inputParticles="particles", outputTrackParameters="true"
        ),
        examples.TrackParameterSmearing(
            level=_QUIET,
            inputTrackParameters="true",
            outputTrackParameters="starts",
            randomNumbers=examples.RandomNumbers(seed=1),
            **dict.fromkeys(("sigmaLoc0", "sigmaLoc1"), 0.02),
            **dict.fromkeys(("sigmaPhi", "sigmaTheta"), 1e-3),
            sigmaPtRel=0.01,
            initialSigmas=[1.0, 1.0, _UNITS.degree, _UNITS.degree, 0.0, _UNITS.ns],
            initialSigmaQoverPt=0.1 / _UNITS.GeV,
            initialSigmaPtRel=0.1,
        ),
        examples.TrackFittingAlgorithm(
            level=_QUIET,
            inputMeasurements="measurements",
            inputProtoTracks="given",
            inputInitialTrackParameters="starts",
            outputTracks="fitted",
            fit=kalman,
            calibrator=examples.makePassThroughCalibrator(),
            referenceSurface=acts.Surface.createPerigee(acts.Vector3(0, 0, 0)),
        ),
    ]


class _Tracks(acts.examples.IAlgorithm):
    def __init__(self, rows: list[list[int]]) -> None:
        super().__init__("Tracks", _QUIET)
        self.rows = rows
        self._out = acts.examples.WriteDataHandle(self, acts.examples.ProtoTrackContainer, "Out")
        self._out.initialize("given")

    def execute(self, context: Any) -> Any:
        tracks = acts.examples.ProtoTrackContainer()
        for rows in self.rows:
            tracks.append(acts.examples.ProtoTrack(rows))
        self._out(context, tracks)
        return acts.examples.ProcessCode.SUCCESS


class _Results(acts.examples.IAlgorithm):
    """ACTS leaves out the tracks that fail, so each result is known by one of its hits."""

    def __init__(self, tracks: _Tracks) -> None:
        super().__init__("Results", _QUIET)
        self.parameters = np.full((len(tracks.rows), 5), np.nan)
        self._owner = {row: at for at, rows in enumerate(tracks.rows) for row in rows}
        self._in = acts.examples.ReadDataHandle(self, acts.examples.ConstTrackContainer, "In")
        self._in.initialize("fitted")

    def execute(self, context: Any) -> Any:
        for track in self._in(context.eventStore):
            states = (x for x in track.trackStatesReversed if x.hasUncalibratedSourceLink)
            if track.hasReferenceSurface and track.qOverP and (state := next(states, None)):
                link = acts.examples.IndexSourceLink.fromSourceLink(state.uncalibratedSourceLink)
                values = track.loc0, track.loc1, track.phi, track.theta, track.qOverP
                self.parameters[self._owner[link.index()]] = values
        return acts.examples.ProcessCode.SUCCESS
