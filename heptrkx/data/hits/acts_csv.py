"""The CSV files of ACTS's examples, old and current: measurements, and the truth behind them."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from heptrkx.data.hits.cells import read_clusters
from heptrkx.data.hits.csv_table import read_table
from heptrkx.data.hits.event_files import Files, by_kind, events_among
from heptrkx.data.hits.raw_event import RawEvent, Table, event_of, with_truth
from heptrkx.data.indexing import rows_of
from heptrkx.data.ingest import Input
from heptrkx.errors import InputError, about
from heptrkx.graph import NOISE
from heptrkx.settings.data import DataSettings

NAME = "ACTS CSV"
_MAP = "measurement-simhit-map"
_PARTICLES = ("particles_initial", "particles_simulated", "particles")  # the first that is there
TRUTH_FILES = ("hits", _MAP, *_PARTICLES)
_KINDS = ("measurements", "cells", "detectors", *TRUTH_FILES)
# The current files' five parts of a particle's id, and the bits that each had in the older ones.
_BARCODE = {"pv": 12, "sv": 12, "part": 16, "gen": 8, "subpart": 16}
_IDS = {"particle_id": np.uint64} | {f"particle_id_{part}": int for part in _BARCODE}
_MOST_MM = 100  # between a measurement and its true hit, for the median one


def find(chosen: Sequence[Path], settings: DataSettings) -> list[Input]:
    found = []
    for event, files in events_among(chosen, _KINDS).items():
        if "measurements" in files:
            shared = [event.with_name(name) for name in ("detectors.csv", "detectors.csv.gz")]
            geometry = [path for path in shared if path.exists()][:1]
            found.append(Input(files["measurements"], [*files.values(), *geometry]))
    return found


def read(source: Input, settings: DataSettings) -> Iterator[RawEvent]:
    name, files = by_kind(source.files, _KINDS)
    optional = dict.fromkeys(("local0", "local1", "global_x", "global_y", "global_z"), float)
    table = read_table(source.path, {"measurement_id": int, "geometry_id": np.uint64}, optional)
    if all(f"global_{axis}" in table for axis in "xyz"):
        position = {axis: table[f"global_{axis}"] for axis in "xyz"}
    else:
        shared = (path for path in source.files if path.name.startswith("detectors."))
        position = _placed(table, source.path, files.get("detectors") or next(shared, None))
    with about(source.path):
        hits = position | layers_of(table["geometry_id"]) | {"hit_id": table["measurement_id"]}
        event = event_of(name, hits, settings.units)
    if "cells" in files:
        event = event._replace(clusters=read_clusters(files["cells"], "channel", event.hit_id))
    has_truth = _MAP in files or "hits" in files
    yield _with_truth(event, position, files, settings) if has_truth else event


def layers_of(geometry_id: np.ndarray) -> dict[str, np.ndarray]:
    fields = {"volume_id": (56, 8), "layer_id": (36, 12), "module_id": (8, 20)}
    return {
        name: (geometry_id >> np.uint64(shift) & np.uint64(2**bits - 1)).astype(np.int64)
        for name, (shift, bits) in fields.items()
    }


def _placed(table: Table, path: Path, detectors: Path | None) -> dict[str, np.ndarray]:
    """x, y and z of measurements that are given on their sensors' planes."""
    if detectors is None or not {"local0", "local1"} <= table.keys():
        raise InputError(
            f"{path}: has no global_x, global_y and global_z, so it needs local0 and local1, and "
            "the detectors.csv of ACTS's CsvTrackingGeometryWriter beside it"
        )
    sensors = _sensors(detectors, detectors.stat().st_mtime_ns)
    rows = rows_of(table["geometry_id"], sensors["geometry_id"])
    if (rows < 0).any():
        raise InputError(
            f"{detectors}: lacks geometry_id {table['geometry_id'][rows < 0][0]}, which "
            f"{path.name} has"
        )
    return {
        axis: sensors[f"c{axis}"][rows]
        + sensors[f"rot_{axis}u"][rows] * table["local0"]
        + sensors[f"rot_{axis}v"][rows] * table["local1"]
        for axis in "xyz"
    }


@functools.lru_cache(1)
def _sensors(path: Path, modified: int) -> Table:
    placing = [name for axis in "xyz" for name in (f"c{axis}", f"rot_{axis}u", f"rot_{axis}v")]
    return read_table(path, {"geometry_id": np.uint64} | dict.fromkeys(placing, float))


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
        optional = _IDS | dict.fromkeys(("vx", "vy"), float)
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
    if len(strays := np.setdiff1d(links["measurement_id"], event.hit_id)):
        raise InputError(
            f"{files[_MAP]}: names measurement {strays[0]}, which "
            f"{files['measurements'].name} lacks"
        )
    linked, first = np.unique(links["measurement_id"], return_index=True)
    return np.append(links["hit_id"][first], -1)[rows_of(event.hit_id, linked)]


def _particle_ids(tables: dict[Path, dict[str, np.ndarray]]) -> list[np.ndarray]:
    """One int64 for each row of each table, the same for the same particle in all."""
    parts = [f"particle_id_{part}" for part in _BARCODE]
    if all("particle_id" in table for table in tables.values()):
        return [table["particle_id"].view(np.int64) for table in tables.values()]
    for path, table in tables.items():
        if not table.keys() >= set(parts):
            raise InputError(f"{path}: has no column particle_id, nor {', '.join(parts)}")
    columns = np.hstack([[table[part] for part in parts] for table in tables.values()])
    ids = np.zeros(columns.shape[1], np.int64)
    for column, bits in zip(columns, _BARCODE.values(), strict=True):
        if column.max(initial=0) >= 2**bits:  # too wide for the older id, so they are numbered
            ids = np.unique(columns, axis=1, return_inverse=True)[1] + 1
            break
        ids = ids << bits | column
    return np.split(ids, np.cumsum([len(table[parts[0]]) for table in tables.values()])[:-1])
