"""Particles through TrackML's detector, by ACTS's fast simulation. Only this module runs ACTS."""

import functools
import importlib.util
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heptrkx.data.hits.trackml_layers import FIELD_TESLA
from heptrkx.errors import InputError
from heptrkx.simulation.particles import Particles, as_columns
from heptrkx.simulation.solenoid import field_map

# By the PDG's number: the mass in GeV, the charge of the particle with that number, and the share
# of the particles of unknown type that are given this one.
_SPECIES = {
    211: (0.13957, 1, 0.78),
    321: (0.49368, 1, 0.07),
    2212: (0.93827, 1, 0.15),
    11: (0.000511, -1, 0.0),
    13: (0.10566, -1, 0.0),
}
_PER_VERTEX = 50_000  # an id's `part` has 16 bits, so larger numbers spill into `pv`
# Fatras has no nuclear interactions. A particle that its table gives under this share of the hits
# that Fatras does had one, and keeps only as many as the table says.
_STOPPED = 0.7
_LEAST_MOMENTUM = 0.001  # GeV. Fatras leaves out slower particles, by default those under 0.5 GeV.


def require_acts() -> None:
    if importlib.util.find_spec("acts") is None:
        raise InputError("simulation.generator=acts needs pyacts: pip install 'heptrkx[acts]'")


@functools.cache
def generic_detector() -> tuple[Any, Any]:
    """The detector, which must outlive its geometry, and that geometry."""
    import acts.examples

    detector = acts.examples.GenericDetector(logLevel=acts.logging.FATAL)
    return detector, detector.trackingGeometry()


@functools.cache
def magnetic_field(kind: str) -> Any:
    """As `simulation.field` names it."""
    import acts

    if kind == "uniform":
        return acts.ConstantBField(acts.Vector3(0, 0, FIELD_TESLA * acts.UnitConstants.T))
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(file := f"{folder}/field.txt", field_map(), "%.6f")
        return acts.MagneticFieldMapXyz(file)


def sequencer(folder: str | Path, events: int = 1, threads: int = 1) -> Any:
    import acts.examples

    return acts.examples.Sequencer(
        events=events,
        numThreads=threads,
        logLevel=acts.logging.FATAL,
        outputDir=str(folder),
        trackFpes=False,
    )


@functools.cache
def modules() -> pd.DataFrame:
    """Each sensor's ids, centre, axes and bounds, indexed by its geometry id."""
    import acts.examples

    with tempfile.TemporaryDirectory() as folder:
        job = sequencer(folder)
        given = {"trackingGeometry": generic_detector()[1], "level": acts.logging.FATAL}
        writer = acts.examples.CsvTrackingGeometryWriter
        job.addWriter(writer(outputDir=folder, writePerEvent=False, **given))
        job.run()
        surfaces = pd.read_csv(Path(folder, "detectors.csv"), index_col="geometry_id")
    return surfaces[(surfaces["module_id"] > 0) & (surfaces["boundary_id"] == 0)]


def crossings(particles: Particles, kind: str, rng: np.random.Generator) -> pd.DataFrame:
    """A row each time a particle crosses a sensor: its `particle_id`, the `geometry_id`, and the
    position `tx`, `ty`, `tz` and momentum `tpx`, `tpy`, `tpz` there."""
    import acts.examples
    from acts.examples.simulation import addFatras

    geometry, field = generic_detector()[1], magnetic_field(kind)
    quiet = acts.logging.FATAL
    with tempfile.TemporaryDirectory() as folder:
        particle_table(particles, rng).to_csv(
            Path(folder, "event000000000-particles.csv"), index=False
        )
        job = sequencer(folder)
        names = {"inputStem": "particles", "outputParticles": "given"}
        job.addReader(acts.examples.CsvParticleReader(level=quiet, inputDir=folder, **names))
        random = acts.examples.RandomNumbers(seed=int(rng.integers(2**31)))
        least = _LEAST_MOMENTUM * acts.UnitConstants.GeV
        addFatras(job, geometry, field, random, pMin=least, inputParticles="given", logLevel=quiet)
        names = {"inputSimHits": "simhits", "outputStem": "hits"}
        job.addWriter(acts.examples.CsvSimHitWriter(level=quiet, outputDir=folder, **names))
        job.run()
        hits = pd.read_csv(Path(folder, "event000000000-hits.csv"))
    hits = hits[hits["particle_id_gen"] == 0]  # Fatras's own secondaries are not in the table
    row = ((hits["particle_id_pv"] - 1) * _PER_VERTEX + hits["particle_id_part"] - 1).to_numpy(int)
    hits = hits.assign(particle_id=particles["particle_id"][row])
    if "nhits" not in particles:
        return hits
    stated = particles["nhits"][row]
    stopped = (stated >= 0) & (stated < _STOPPED * np.bincount(row)[row])
    return hits[~stopped | (hits["index"] < stated)]


def particle_table(particles: Particles, rng: np.random.Generator) -> pd.DataFrame:
    """As ACTS reads it, with ids that rise from row to row."""
    count, kinds = len(particles["q"]), np.array(list(_SPECIES))
    mass, charge, shares = np.array(list(_SPECIES.values())).T
    known = np.abs(particles.get("particle_type", np.zeros(count)))[:, None] == kinds
    species = np.where(
        known.any(axis=1), known.argmax(axis=1), rng.choice(len(kinds), count, p=shares)
    )
    vertex, part = np.divmod(np.arange(count), _PER_VERTEX)
    ids = {"pv": vertex + 1, "sv": 0, "part": part + 1, "gen": 0, "subpart": 0}
    return pd.DataFrame(
        {f"particle_id_{name}": values for name, values in ids.items()}
        | {"particle_type": (kinds[species] * charge[species] * particles["q"]).astype(int)}
        | {"process": 0, "vt": 0.0, "m": mass[species]}
        | as_columns(particles)
    )
