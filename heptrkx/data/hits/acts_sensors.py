"""Placing measurements that ACTS gives on their sensors, by its detectors.csv."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from heptrkx.data.hits.raw_event import Table
from heptrkx.data.indexing import rows_of
from heptrkx.data.tables.csv_file import read_table
from heptrkx.errors import InputError

# Values of SurfaceBounds::BoundsType. On a cylinder the local coordinates are R * phi and z, on a
# disc they are r and phi, and on all the others but the last two they are Cartesian.
_CYLINDER, _DISCS, _UNPLACEABLE = 1, (3, 9, 11), {0: "cone", 5: "wire"}


def detectors_beside(path: Path) -> list[Path]:
    """The detectors.csv that all events of the folder share, if there is one."""
    shared = [path.with_name(name) for name in ("detectors.csv", "detectors.csv.gz")]
    return [each for each in shared if each.exists()][:1]


def positions_of(
    table: Table, axes: Sequence[str], detectors: Path | None, refusal: str
) -> dict[str, np.ndarray]:
    """x, y and z from the columns `axes`; or where ACTS wrote none or NaN, as for a measurement
    without a cluster, from `geometry_id`, `local0` and `local1`.

    Args:
        refusal: the message if that is needed, and cannot be done.
    """
    unknown = np.full(len(table["geometry_id"]), np.nan)
    position = np.array([table.get(axis, unknown) for axis in axes])
    if (rows := np.isnan(position).any(axis=0)).any():
        local = np.array([table.get(f"local{at}", unknown)[rows] for at in (0, 1)])
        if detectors is None or np.isnan(local).any():
            raise InputError(refusal)
        position[:, rows] = _placed(table["geometry_id"][rows], local, detectors)
    return dict(zip("xyz", position, strict=True))


def _placed(geometry_id: np.ndarray, local: np.ndarray, detectors: Path) -> np.ndarray:
    """From [2, N] local coordinates to [3, N] x, y and z."""
    sensors = _sensors(detectors, detectors.stat().st_mtime_ns)
    rows = rows_of(geometry_id, sensors["geometry_id"])
    if (rows < 0).any():
        raise InputError(f"has geometry_id {geometry_id[rows < 0][0]}, which {detectors} lacks")
    (first, second), kind = local, sensors["bounds_type"][rows]
    for code, name in _UNPLACEABLE.items():
        if (kind == code).any():
            raise InputError(
                f"has a measurement on a {name}, geometry_id {geometry_id[kind == code][0]}, "
                "whose local coordinates give no point in space"
            )
    on_disc, on_cylinder = np.isin(kind, _DISCS), kind == _CYLINDER
    radius = np.where(on_cylinder, sensors["bound_param0"][rows], first)
    angle = np.where(on_cylinder, first / np.where(on_cylinder, radius, 1), second)
    u = np.where(on_disc | on_cylinder, radius * np.cos(angle), first)
    v = np.where(on_disc | on_cylinder, radius * np.sin(angle), second)
    w = np.where(on_cylinder, second, 0)
    return np.array(
        [
            sensors[f"c{axis}"][rows]
            + sensors[f"rot_{axis}u"][rows] * u
            + sensors[f"rot_{axis}v"][rows] * v
            + sensors[f"rot_{axis}w"][rows] * w
            for axis in "xyz"
        ]
    )


@functools.lru_cache(1)
def _sensors(path: Path, modified: int) -> Table:
    placing = [name for x in "xyz" for name in (f"c{x}", *(f"rot_{x}{axis}" for axis in "uvw"))]
    columns: dict[str, type] = dict.fromkeys((*placing, "bound_param0"), float)
    return read_table(path, {"geometry_id": np.uint64, "bounds_type": int} | columns)
