"""The pixels that fired, summed up into the shape of each hit's cluster."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from heptrkx.data.hits.csv_table import read_table
from heptrkx.data.indexing import rows_of
from heptrkx.errors import InputError

_REMEDY = "To do without cells: --set data.cells=false"


def cell_columns(channel: str) -> dict[str, type]:
    """Those of the sensor's two axes are called `channel` and 0 or 1."""
    return {f"{channel}0": int, f"{channel}1": int, "value": float}


def read_clusters(path: Path, channel: str, hit_id: np.ndarray) -> np.ndarray:
    ids: dict[str, type] = dict.fromkeys(("hit_id", "measurement_id"), int)
    table = read_table(path, cell_columns(channel), ids, _REMEDY)
    try:
        return clusters_of(table, channel, hit_id)
    except InputError as error:
        raise InputError(f"{path}: {error}. {_REMEDY}") from None


def clusters_of(table: Mapping[str, np.ndarray], channel: str, hit_id: np.ndarray) -> np.ndarray:
    """[N, 3]: how many cells each hit spans along its sensor's two axes, and their summed value.

    A hit without cells has zeros.
    """
    if (ids := table.get("measurement_id", table.get("hit_id"))) is None:
        raise InputError("has no column hit_id or measurement_id")
    channels = table[f"{channel}0"], table[f"{channel}1"]
    rows = rows_of(ids, hit_id)
    if (rows < 0).any():
        raise InputError(f"has cells of hit {ids[rows < 0][0]}, which its event lacks")
    order = np.lexsort((table["value"], rows))  # so that no sum depends on the order of rows
    fired, starts = np.unique(rows[order], return_index=True)
    clusters = np.zeros((len(hit_id), 3), np.float32)
    for axis, cell in enumerate(each[order] for each in channels):
        span = np.maximum.reduceat(cell, starts) - np.minimum.reduceat(cell, starts)
        clusters[fired, axis] = span + 1
    clusters[fired, 2] = np.add.reduceat(table["value"][order], starts)
    return clusters
