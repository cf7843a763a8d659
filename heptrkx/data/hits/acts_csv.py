"""The CSV files of ACTS's examples, old and current: measurements, and the truth behind them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from heptrkx.data.hits.acts_ids import layers_of, packed_barcodes
from heptrkx.data.hits.acts_sensors import detectors_beside, positions_of
from heptrkx.data.hits.cells import clusters_of, read_cells
from heptrkx.data.hits.event_files import Files, by_kind, events_among
from heptrkx.data.hits.raw_event import RawEvent, Table, event_of, with_truth
from heptrkx.data.indexing import rows_of
from heptrkx.data.ingest import Input
from heptrkx.data.tables.csv_file import read_table
from heptrkx.errors import InputError, about
from heptrkx.event.graph import NOISE
from heptrkx.settings.data import DataSettings

NAME = "ACTS CSV"
_MAP = "measurement-simhit-map"
_PARTICLES = ("particles_initial", "particles_simulated", "particles")  # the first that is there
TRUTH_FILES = ("hits", _MAP, *_PARTICLES)
_KINDS = ("measurements", "cells", "detectors", *TRUTH_FILES)
# Current files have the five parts of a particle's id, and older ones the whole.
_PARTS = [f"particle_id_{part}" for part in ("pv", "sv", "part", "gen", "subpart")]
_IDS = {"particle_id": np.uint64} | dict.fromkeys(_PARTS, int)
_GLOBAL, _LOCAL = ("global_x", "global_y", "global_z"), ("local0", "local1")
_UNPLACEABLE = (
    "has no global_x, global_y and global_z, so it needs local0 and local1, and "
    "the detectors.csv of ACTS's CsvTrackingGeometryWriter beside it"
)
_MOST_MM = 100  # between a measurement and its true hit, for the median one


def find(chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
    """With data.columns, files that are named without their measurements are plain tables."""
    found, named = [], set(chosen)
    for event, files in events_among(chosen, _KINDS).items():
        if "measurements" in files and (settings.columns is None or files["measurements"] in named):
            found.append(Input(files["measurements"], [*files.values(), *detectors_beside(event)]))
    return found


def read(source: Input, settings: DataSettings) -> Iterator[RawEvent]:
    name, files = by_kind(source.files, _KINDS)
    ids, optional = {"measurement_id": int, "geometry_id": np.uint64}, (*_LOCAL, *_GLOBAL)
    table = read_table(source.path, ids, dict.fromkeys(optional, float), with_gaps=optional)
    shared = (path for path in source.files if path.name.startswith("detectors."))
    with about(source.path):
        detectors = files.get("detectors") or next(shared, None)
        position = positions_of(table, _GLOBAL, detectors, _UNPLACEABLE)
        hits = position | layers_of(table["geometry_id"]) | {"hit_id": table["measurement_id"]}
        event = event_of(name, hits, settings.units)
    if "cells" in files:
        cells = read_cells(files["cells"], "channel")
        with about(files["cells"]):
            event = event.with_clusters(clusters_of(cells, event.hits.hit_id))
    has_truth = _MAP in files or "hits" in files
    yield _with_truth(event, position, files, settings) if has_truth else event


def _with_truth(event: RawEvent, position: Table, files: Files, settings: DataSettings) -> RawEvent:
    for kind, other in ((_MAP, "hits"), ("hits", _MAP)):
        if kind not in files:
            raise InputError(f"{files[other]}: is of no use without its event's -{kind}.csv")
    true = dict.fromkeys(("tx", "ty", "tz", "tpx", "tpy", "tpz"), float)
    simulated = read_table(files["hits"], true, _IDS)
    rows = _simulated_rows(event, files, len(simulated["tx"]))
    real = rows >= 0
    apart = np.linalg.norm(
        [position[x][real] - simulated[f"t{x}"][rows[real]] for x in "xyz"], axis=0
    )
    if real.any() and np.median(apart) * settings.units.to_mm > _MOST_MM:
        raise InputError(
            f"{files['measurements']}: its measurements lie about {np.median(apart):.0f} mm from "
            f"their true hits in {files['hits'].name}, so the files are not of one "
            "event and detector"
        )
    tables = {files["hits"]: simulated}
    if path := next((files[kind] for kind in _PARTICLES if kind in files), None):
        optional = _IDS | dict.fromkeys(("vx", "vy", "q"), float)
        tables[path] = read_table(path, dict.fromkeys(("px", "py", "pz", "vz"), float), optional)
    of_simulated, *of_listed = _particle_ids(tables)
    listed = tables[path] | {"particle_id": of_listed[0]} if path else None
    particle_id = np.append(of_simulated, NOISE)[rows]
    particle_id[particle_id == (settings.noise_id or 0)] = NOISE
    at_hits = {name: np.append(simulated[f"t{name}"], np.nan)[rows] for name in ("px", "py", "pz")}
    with about(path or files["hits"]):
        return with_truth(event, particle_id, settings.units, listed, at_hits)


def _simulated_rows(event: RawEvent, files: Files, count: int) -> np.ndarray:
    """Each measurement's row of the simulated hits, or -1. A merged cluster gets its first."""
    links = read_table(files[_MAP], {"measurement_id": int, "hit_id": int})
    if len(strays := links["hit_id"][(links["hit_id"] < 0) | (links["hit_id"] >= count)]):
        raise InputError(
            f"{files[_MAP]}: names row {strays[0]} of {files['hits'].name}, which has {count} rows"
        )
    if len(strays := np.setdiff1d(links["measurement_id"], event.hits.hit_id)):
        raise InputError(
            f"{files[_MAP]}: names measurement {strays[0]}, which "
            f"{files['measurements'].name} lacks"
        )
    linked, first = np.unique(links["measurement_id"], return_index=True)
    return np.append(links["hit_id"][first], -1)[rows_of(event.hits.hit_id, linked)]


def _particle_ids(tables: dict[Path, dict[str, np.ndarray]]) -> list[np.ndarray]:
    """One int64 for each row of each table, the same for the same particle in all."""
    if all("particle_id" in table for table in tables.values()):
        return [table["particle_id"].view(np.int64) for table in tables.values()]
    for path, table in tables.items():
        if not table.keys() >= set(_PARTS):
            raise InputError(f"{path}: has no column particle_id, nor {', '.join(_PARTS)}")
    return packed_barcodes([[table[part] for part in _PARTS] for table in tables.values()])
