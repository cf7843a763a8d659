"""The pixels that fired, summed up into the shape of each hit's cluster."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from heptrkx.data.indexing import row_finder
from heptrkx.data.tables.columns import Columns, Wanted, within_the_limit
from heptrkx.data.tables.csv_file import WHOLE, CsvFile
from heptrkx.errors import InputError, about

_REMEDY = "To do without cells: --set data.cells=false"


def cell_columns(channel: str) -> Wanted:
    """The columns of the sensor's two axes are called `channel` and 0 or 1."""
    kinds = {"hit_id": int, f"{channel}0": int, f"{channel}1": int, "value": float}
    return Wanted(kinds, kinds, {}, _REMEDY, aliases={"hit_id": ("measurement_id",)})


def read_cells(path: Path, channel: str) -> list[Columns]:
    wanted = cell_columns(channel)
    with about(path):
        return within_the_limit(CsvFile(path, [*wanted.kinds][1:], WHOLE).chunks(wanted))


def clusters_of(cells: Iterable[Columns], hit_id: np.ndarray) -> np.ndarray:
    """[N, 3]: how many cells each hit spans along its sensor's two axes, and their summed value.

    A hit without cells has zeros. The chunks have the columns of `cell_columns`, in that order.
    """
    rows_of, limits, charge = row_finder(hit_id), np.iinfo(np.int64), np.zeros(len(hit_id))
    low, high = (np.full((2, len(hit_id)), limit) for limit in (limits.max, limits.min))
    for chunk in cells:
        ids, *channels, values = chunk.values()
        if (rows := rows_of(ids)).min(initial=0) < 0:
            raise InputError(
                f"has cells of hit {ids[rows < 0][0]}, which its event lacks. {_REMEDY}"
            )
        for axis, channel in enumerate(channels):
            np.minimum.at(low[axis], rows, channel)
            np.maximum.at(high[axis], rows, channel)
        np.add.at(charge, rows, values)
    clusters, fired = np.zeros((len(hit_id), 3), np.float32), high[0] >= low[0]
    for axis in (0, 1):
        clusters[:, axis] = (high[axis] - low[axis] + 1) * fired
    clusters[:, 2] = charge
    return clusters
