"""ACTS's classical chain on our simulated events: triplet seeding in the pixels, the
combinatorial Kalman filter, and ambiguity resolution. It is given no truth."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import acts
import acts.examples
import numpy as np
import pandas as pd
from acts.examples import reconstruction

from benchmarks.pixel_benchmark import PIXELS
from heptrkx.simulation import fatras
from heptrkx.simulation.digitisation import frames, resolution_in

_UNITS = acts.UnitConstants
_QUIET = acts.logging.FATAL
# What the helpers add for the sake of truth matching, which is no part of finding tracks.
_NOT_TRACKING = ("TrackTruthMatcher", "SeedsToTracks", "SeedsToProtoTracks")


class Tuning(NamedTuple):
    min_pt: float = 0.8  # GeV
    impact: float = 0.3  # mm
    seeds_per_hit: int = 0  # ACTS keeps one more than this
    sigma_scattering: float = 2.0
    chi2: float = 15.0
    branches: int = 1
    shared_hits: int = 2  # a track with this many may be dropped
    max_dr: float = 70.0  # mm between two hits of a seed
    fewest_hits: int = 3
    whole: bool = False  # whether it has the strips' hits too


def find_tracks(hits_files: Sequence[Path], tuning: Tuning) -> tuple[list[pd.DataFrame], float]:
    """Each event's `hit_id` and `track_id`; and the seconds an event on one core, without files."""
    with tempfile.TemporaryDirectory() as name:
        folder, found = Path(name), dict[int, list[list[int]]]()
        events = [measurements(file, tuning.whole) for file in hits_files]
        job = fatras.sequencer(folder, len(hits_files))
        job.addAlgorithm(Feeder(events))
        job.addAlgorithm(_EveryMeasurement())
        _add_chain(job, folder, tuning)
        job.addAlgorithm(_Collector(found))
        job.run()
        timing = pd.read_csv(folder / "timing.csv", index_col=0)["time_perevent_s"]
    tracking = timing.index.str.startswith("Algorithm:") & ~timing.index.str.contains(
        "Feeder|Collector|EveryMeasurement|Trajectories"
    )
    tables = [
        pd.DataFrame(
            [(ids[hit], track) for track, hits in enumerate(found[at], 1) for hit in hits],
            columns=["hit_id", "track_id"],
        )
        for at, ids in enumerate(event["hit_id"].to_numpy() for event in events)
    ]
    return tables, float(timing[tracking].sum())


def measurements(hits_file: Path, whole: bool) -> pd.DataFrame:
    """The hits, on their modules' planes."""
    modules, hits = fatras.modules().reset_index(), pd.read_csv(hits_file)
    hits = hits[hits["volume_id"].isin(PIXELS) | whole].merge(modules).sort_values("geometry_id")
    centre, axes = frames(hits)
    local = np.einsum("nx,nxa->an", hits[["x", "y", "z"]].to_numpy() - centre, axes)
    variance = resolution_in(hits["volume_id"].to_numpy()).T ** 2
    values = {"u": local[0], "v": local[1], "var_u": variance[0], "var_v": variance[1]}
    return hits[["hit_id", "geometry_id"]].assign(**values)


class _WithoutTruth:
    """A sequencer, as ACTS's helper functions see it."""

    def __init__(self, job: Any) -> None:
        self._job = job

    def addAlgorithm(self, algorithm: Any) -> None:
        if type(algorithm).__name__ not in _NOT_TRACKING:
            self._job.addAlgorithm(algorithm)

    def addWhiteboardAlias(self, alias: str, name: str) -> None:
        if "matching" not in alias:
            self._job.addWhiteboardAlias(alias, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._job, name)


def _add_chain(job: Any, folder: Path, tuning: Tuning) -> None:
    geometry = fatras.generic_detector()[1]
    field = fatras.magnetic_field("solenoid")
    (folder / "pixels.json").write_text(json.dumps([{"volume": x} for x in PIXELS]))
    chain, unwritten = _WithoutTruth(job), {"writeTrackSummary": False, "writePerformance": False}
    reconstruction.addSeeding(
        chain,
        geometry,
        field,
        folder / "pixels.json",
        seedFinderConfigArg=reconstruction.SeedFinderConfigArg(
            r=(None, 200.0),
            z=(-1600.0, 1600.0),
            deltaR=(2.0, tuning.max_dr),
            rMinMiddle=30.0,
            rMaxMiddle=175.0,
            collisionRegion=(-200.0, 200.0),
            cotThetaMax=28.0,  # eta = 4
            maxSeedsPerSpM=tuning.seeds_per_hit,
            sigmaScattering=tuning.sigma_scattering,
            radLengthPerSeed=0.05,
            minPt=tuning.min_pt * _UNITS.GeV,
            impactMax=tuning.impact,
        ),
        seedFinderOptionsArg=reconstruction.SeedFinderOptionsArg(bFieldInZ=2 * _UNITS.T),
        initialSigmas=[1.0, 1.0, _UNITS.degree, _UNITS.degree, 0.0, _UNITS.ns],
        initialSigmaQoverPt=0.1 / _UNITS.GeV,
        initialSigmaPtRel=0.1,
        initialVarInflation=[1.0] * 6,
    )
    reconstruction.addCKFTracks(
        chain,
        geometry,
        field,
        reconstruction.TrackSelectorConfig(
            pt=(0.75 * tuning.min_pt * _UNITS.GeV, None),
            nMeasurementsMin=tuning.fewest_hits,
            maxHoles=2,
        ),
        reconstruction.CkfConfig(
            chi2CutOffMeasurement=tuning.chi2,
            chi2CutOffOutlier=tuning.chi2,
            numMeasurementsCutOff=tuning.branches,
            seedDeduplication=True,
            stayOnSeed=True,
            endOfWorldVolumes=[] if tuning.whole else [12, 13, 14],  # the first strips
        ),
        **unwritten,
    )
    resolving = reconstruction.AmbiguityResolutionConfig(
        tuning.shared_hits, tuning.fewest_hits, 1_000_000
    )
    reconstruction.addAmbiguityResolution(chain, config=resolving, **unwritten)
    job.addAlgorithm(
        acts.examples.TracksToTrajectories(
            level=_QUIET, inputTracks="ambi_tracks", outputTrajectories="trajectories"
        )
    )
    job.addAlgorithm(
        acts.examples.TrajectoriesToProtoTracks(
            level=_QUIET, inputTrajectories="trajectories", outputProtoTracks="found"
        )
    )


class Feeder(acts.examples.IAlgorithm):
    def __init__(self, events: Sequence[pd.DataFrame]) -> None:
        super().__init__("Feeder", _QUIET)
        self._events = events
        self._all = acts.examples.WriteDataHandle(self, acts.examples.MeasurementContainer, "All")
        self._all.initialize("measurements")

    def execute(self, context: Any) -> Any:
        every = acts.examples.MeasurementContainer()
        for _, module, *values in self._events[context.eventNumber].itertuples(index=False):
            every.emplaceMeasurement(
                acts.GeometryIdentifier(module), [0, 1], values[:2], values[2:]
            )
        self._all(context, every)
        return acts.examples.ProcessCode.SUCCESS


class _EveryMeasurement(acts.examples.IAlgorithm):
    """The chain reads a subset of the measurements."""

    def __init__(self) -> None:
        super().__init__("EveryMeasurement", _QUIET)
        self._all = acts.examples.ReadDataHandle(self, acts.examples.MeasurementContainer, "In")
        self._all.initialize("measurements")
        self._subset = acts.examples.WriteDataHandle(self, acts.examples.MeasurementSubset, "Out")
        self._subset.initialize("measurement_subset")

    def execute(self, context: Any) -> Any:
        every = self._all(context.eventStore)
        self._subset(context, acts.examples.MeasurementSubset(every, list(range(len(every)))))
        return acts.examples.ProcessCode.SUCCESS


class _Collector(acts.examples.IAlgorithm):
    def __init__(self, found: dict[int, list[list[int]]]) -> None:
        super().__init__("Collector", _QUIET)
        self._found = found
        self._tracks = acts.examples.ReadDataHandle(self, acts.examples.ProtoTrackContainer, "In")
        self._tracks.initialize("found")

    def execute(self, context: Any) -> Any:
        self._found[context.eventNumber] = [list(x) for x in self._tracks(context.eventStore)]
        return acts.examples.ProcessCode.SUCCESS
