"""Hits that several particles share, which a table gives as repeated rows of one hit_id."""

from collections.abc import Mapping

import numpy as np

from heptrkx.errors import InputError
from heptrkx.event.graph import NOISE

_PLACE = ("x", "y", "r", "phi", "z", "volume_id", "layer_id", "module_id")
_MOST_SHARING = 64  # particles of one hit


def first_rows(table: Mapping[str, np.ndarray], remedy: str) -> np.ndarray:
    """Return, for each row, the first that has its hit_id. The two must be at one place."""
    ids = table["hit_id"]
    if (ids[1:] > ids[:-1]).all():
        return np.arange(len(ids))
    _, first, which = np.unique(ids, return_index=True, return_inverse=True)
    first = first[which]
    differs = np.any([table[key] != table[key][first] for key in _PLACE if key in table], axis=0)
    if differs.any():
        raise InputError(
            f"hit_id {ids[differs][0]} appears more than once, at different places{remedy}"
        )
    return first


def particles_of_hits(
    ids: np.ndarray, hit: np.ndarray, hit_id: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return [N] each hit's lowest particle id, and [N, K] its others if any hit has several.

    `ids` and `hit` are the particle and the hit of each row.
    """
    if len(hit) == len(hit_id):
        return ids, None
    order = np.lexsort((ids, ids == NOISE, hit))
    hit, ids = hit[order], ids[order]
    if len(twice := np.flatnonzero((hit[1:] == hit[:-1]) & (ids[1:] == ids[:-1]))):
        raise InputError(f"hit_id {hit_id[hit[twice[0]]]} appears more than once for one particle")
    place = np.arange(len(hit)) - np.searchsorted(hit, hit)
    if place.max() >= _MOST_SHARING:
        raise InputError(
            f"hit_id {hit_id[hit[place.argmax()]]} has {place.max() + 1} particles, and the limit "
            f"is {_MOST_SHARING}"
        )
    table = np.full((len(hit_id), place.max() + 1), NOISE, ids.dtype)
    table[hit, place] = ids
    return table[:, 0], table[:, 1:]
