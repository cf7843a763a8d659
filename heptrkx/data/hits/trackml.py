"""An event's `-hits`, `-truth` and `-particles` CSV files, in mm and GeV."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heptrkx.data.hits.csv_table import read_table
from heptrkx.data.hits.detector import LAYER_BASE, layer_number
from heptrkx.data.hits.geometry import Hits, pseudorapidity
from heptrkx.errors import InputError
from heptrkx.graph import MAX_NODES, NOISE
from heptrkx.system.atomic import replacing

_FILE = re.compile(r"(.+)-(hits|truth|particles)\.csv(\.gz)?", re.IGNORECASE)
_XYZ = dict.fromkeys("xyz", float)


class RawEvent(NamedTuple):
    name: str
    hits: Hits
    hit_id: np.ndarray  # [N]
    particle_id: np.ndarray | None  # [N]; NOISE for noise; None without truth
    weight: np.ndarray | None  # [N] TrackML's weight of each hit
    particles: dict[str, np.ndarray] | None  # particle_id (sorted), pt, eta, vz

    def particle_rows(self) -> np.ndarray:
        """Each hit's row of `particles`, or -1."""
        assert self.particles is not None and self.particle_id is not None
        rows = np.searchsorted(self.particles["particle_id"], self.particle_id)
        return np.where(self.particle_id == NOISE, -1, rows)


def find_events(source: Path) -> dict[Path, dict[str, Path]]:
    """Each event's files by kind, under its hits file. `source` is a folder, a file or a glob."""
    matches = [source] if source.exists() else sorted(map(Path, glob.glob(str(source))))
    if not matches:
        raise InputError(f"{source}: no such file or folder")
    folders = dict.fromkeys(path if path.is_dir() else path.parent for path in matches)
    events: dict[Path, dict[str, Path]] = {}
    for path in (path for folder in folders for path in sorted(folder.iterdir())):
        if (match := _FILE.fullmatch(path.name)) and not path.name.startswith("."):
            files = events.setdefault(path.with_name(match[1]), {})
            if files.setdefault(match[2].lower(), path) != path:
                raise InputError(f"{path}: {files[match[2].lower()].name} is there too; keep one")
    chosen = set(matches)
    events = {k: v for k, v in events.items() if chosen & {k.parent, *v.values()}}
    if not events:
        raise InputError(f"{source}: has no raw events, named like event000001000-hits.csv")
    return {files.get("hits", next(iter(files.values()))): files for files in events.values()}


def by_kind(files: Sequence[Path]) -> dict[str, Path]:
    return {match[2].lower(): path for path in files if (match := _FILE.fullmatch(path.name))}


def read_event(files: dict[str, Path]) -> RawEvent:
    if "hits" not in files:
        raise InputError(f"{next(iter(files.values()))}: its event has no -hits.csv file")
    path = files["hits"]
    table = read_table(path, {"hit_id": int, **_XYZ, "volume_id": int, "layer_id": int})
    hit_id = table["hit_id"]
    _check_unique(path, "hit_id", hit_id)
    if len(hit_id) > MAX_NODES:
        raise InputError(f"{path}: its {len(hit_id):,} hits are past the limit of {MAX_NODES:,}")
    for name in ("volume_id", "layer_id"):
        if ((table[name] < 0) | (table[name] >= LAYER_BASE)).any():
            raise InputError(f"{path}: {name} must be from 0 to {LAYER_BASE - 1:,}")
    x, y, z = (table[axis] for axis in _XYZ)
    hits = Hits(
        np.hypot(x, y), np.arctan2(y, x), z, layer_number(table["volume_id"], table["layer_id"])
    )
    event = RawEvent(
        path.name[: path.name.lower().rindex("-hits.csv")], hits, hit_id, None, None, None
    )
    return _with_truth(event, files) if "truth" in files else event


def write_event(event: RawEvent, folder: Path) -> None:
    """As TrackML has it, with noise as particle 0. The particles also need `phi` and `q`."""
    import pandas as pd

    assert event.particles is not None and event.particle_id is not None
    r, phi, z, layer = event.hits
    volume_id, layer_id = np.divmod(layer, LAYER_BASE)
    pt, rows = event.particles["pt"], event.particle_rows()
    tables = {
        "hits": {"hit_id": event.hit_id, "x": r * np.cos(phi), "y": r * np.sin(phi), "z": z}
        | {"volume_id": volume_id, "layer_id": layer_id, "module_id": 1},
        "truth": {"hit_id": event.hit_id, "particle_id": np.maximum(event.particle_id, 0)}
        | {"weight": event.weight},
        "particles": {"particle_id": event.particles["particle_id"], "vx": 0.0, "vy": 0.0}
        | {"vz": event.particles["vz"], "px": pt * np.cos(event.particles["phi"])}
        | {"py": pt * np.sin(event.particles["phi"]), "pz": pt * np.sinh(event.particles["eta"])}
        | {"q": event.particles["q"], "nhits": np.bincount(rows[rows >= 0], minlength=len(pt))},
    }
    for kind, columns in tables.items():
        with replacing(folder / f"{event.name}-{kind}.csv") as partial:
            pd.DataFrame(columns).to_csv(partial, index=False)


def _with_truth(event: RawEvent, files: dict[str, Path]) -> RawEvent:
    path = files["truth"]
    momentum = dict.fromkeys(("tpx", "tpy", "tpz"), float)
    truth = read_table(path, {"hit_id": int, "particle_id": int}, {"weight": float, **momentum})
    _check_unique(path, "hit_id", truth["hit_id"])
    if len(strays := np.setdiff1d(truth["hit_id"], event.hit_id)):
        raise InputError(
            f"{path}: hit_id {strays[0]} has truth, but is not in {files['hits'].name}"
        )
    if len(lacking := np.setdiff1d(event.hit_id, truth["hit_id"])):
        raise InputError(f"{path}: hit_id {lacking[0]} has no truth; is the file truncated?")
    order = np.argsort(truth["hit_id"])
    order = order[np.searchsorted(truth["hit_id"][order], event.hit_id)]
    truth = {name: column[order] for name, column in truth.items()}
    particle_id = np.where(truth["particle_id"] <= 0, NOISE, truth["particle_id"])
    particles = _particles(files, particle_id, truth, event.hits)
    return event._replace(particle_id=particle_id, weight=truth.get("weight"), particles=particles)


def _particles(
    files: dict[str, Path], particle_id: np.ndarray, truth: dict[str, np.ndarray], hits: Hits
) -> dict[str, np.ndarray]:
    """From the particles file; else from the momentum at each particle's innermost hit."""
    if "particles" in files:
        path = files["particles"]
        columns = {"particle_id": int, "px": float, "py": float, "pz": float}
        table = read_table(path, columns, {"vz": float})
        _check_unique(path, "particle_id", table["particle_id"])
        if len(strays := np.setdiff1d(particle_id, [NOISE, *table["particle_id"]])):
            raise InputError(
                f"{path}: lacks particle_id {strays[0]}, which {files['truth'].name} has"
            )
        rows = np.argsort(table["particle_id"])
        rows = rows[table["particle_id"][rows] > 0]
    else:
        table = {"particle_id": particle_id} | {k[1:]: v for k, v in truth.items() if k[:2] == "tp"}
        inner_first = np.argsort(np.hypot(hits.r, hits.z))
        ids, first = np.unique(particle_id[inner_first], return_index=True)
        rows = inner_first[first[ids != NOISE]]
    table = {name: column[rows] for name, column in table.items()}
    particles = {"particle_id": table["particle_id"], "vz": table.get("vz", np.zeros(len(rows)))}
    if {"px", "py", "pz"} <= table.keys():
        pt = np.hypot(table["px"], table["py"])
        particles |= {"pt": pt, "eta": pseudorapidity(pt, table["pz"])}
    return particles


def _check_unique(path: Path, name: str, values: np.ndarray) -> None:
    distinct, counts = np.unique(values, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{path}: {name} {distinct[counts.argmax()]} appears more than once")
