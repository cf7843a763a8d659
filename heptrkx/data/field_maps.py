"""The magnetic field that a user gives: a number, or a table of r, z, br and bz."""

from pathlib import Path

import numpy as np

from heptrkx.data.tables.columns import Wanted, joined
from heptrkx.data.tables.opening import open_table
from heptrkx.errors import InputError, about
from heptrkx.event.calibration import Field
from heptrkx.system.user_paths import user_path

_COLUMNS = ("r", "z", "br", "bz")
_STRONGEST = 30  # T
_SMALLEST = 50  # mm, of a map's length or radius
_MOST_POINTS = 400  # along r and along z, once the map is evenly spaced
_REMEDY = "A field map has r and z in mm, and br and bz in tesla, at every point of a grid."


def given_field(setting: float | str | None) -> Field | None:
    """Return the field that `tracks.field` names."""
    if setting is None:
        return None
    with about(f"tracks.field={setting}"):
        if isinstance(setting, str):
            field = _read_map(user_path(setting))
        else:
            field = Field.uniform((0, 0, setting), "given")
        if (strongest := np.abs(field.tesla).max()) > _STRONGEST:
            raise InputError(f"reaches {strongest:g}, which cannot be in tesla")
    return field if strongest else Field.uniform((0, 0, 0), "absent")


def _read_map(path: Path) -> Field:
    from scipy.interpolate import RegularGridInterpolator  # slow to import

    if not path.is_file():
        raise InputError("is neither a number of tesla nor a file")
    aliases = {"br": ["b_r"], "bz": ["b_z"]}
    wanted = Wanted(dict.fromkeys(_COLUMNS, float), _COLUMNS, remedy=_REMEDY, aliases=aliases)
    table = open_table(path, wanted.names(_COLUMNS))
    if len(table.names) == len(_COLUMNS) and not any(table.names):  # as ACTS's maps are
        wanted = wanted._replace(given={name: at for at, name in enumerate(_COLUMNS)})
    rows = joined(table.chunks(wanted))
    (radii, by_r), (heights, by_z) = (np.unique(rows[x], return_inverse=True) for x in "rz")
    points = len(np.unique(by_r * len(heights) + by_z))
    if min(len(radii), len(heights)) < 2 or not points == len(by_r) == len(radii) * len(heights):
        raise InputError(
            f"has {len(by_r):,} rows at {points:,} points, with {len(radii):,} values of r and "
            f"{len(heights):,} of z. {_REMEDY}"
        )
    if radii[0] < 0:
        raise InputError(f"has r = {radii[0]:g}. {_REMEDY}")
    if (size := max(radii[-1], np.ptp(heights))) < _SMALLEST:
        raise InputError(f"is only {size:g} across, so it is not in mm. {_REMEDY}")
    values = np.zeros((len(radii), len(heights), 4))
    values[by_r, by_z, :2] = np.stack([rows["br"], rows["bz"]], axis=1)
    if heights[0] == 0:  # half of a coil, whose other half is its mirror image
        values = np.hstack([values[:, :0:-1] * (-1, 1, 1, 1), values])
        heights = np.append(-heights[:0:-1], heights)
    r, z = _evenly(0, radii), _evenly(heights[0], heights)
    grid = np.meshgrid(np.maximum(r, radii[0]), z, indexing="ij")
    tesla = RegularGridInterpolator((radii, heights), values)(tuple(grid))
    return Field(tesla, "given", float(r[1]), float(z[0]), float(z[1] - z[0]))


def _evenly(first: float, given: np.ndarray) -> np.ndarray:
    steps = round((given[-1] - first) / np.diff(given).min())
    return np.linspace(first, given[-1], min(steps + 1, _MOST_POINTS))
