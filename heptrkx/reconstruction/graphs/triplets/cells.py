"""Telling, without truth, whether the clusters that an event's cells give can be trusted."""

import numpy as np

from heptrkx.event.detector import Detector
from heptrkx.event.hits import Hits
from heptrkx.reconstruction.graphs.triplet_search import Layers
from heptrkx.reconstruction.graphs.triplets.search import WindowSearch
from heptrkx.reconstruction.graphs.triplets.windows import Windows
from heptrkx.reconstruction.hit_table import HitTable

NO_CELLS = "there are no cells, so a few more tracks are lost than with them"
OTHER_VALUES = "the cells' values are unlike those of training, so they go unused"
OTHER_SHAPES = (
    "the cells' shapes disagree with the tracks, as when ch0 and ch1 are swapped, so they go unused"
)

_ENOUGH_CLUSTERS = 1000
_OTHER_CHARGE = 0.35  # in the logarithm
_HITS_TRIED = 2500  # those nearest to phi = 0
_SURE = 2.0  # a logit of the first filter
# Right cells add sure triplets, and swapped or rescaled ones take away over half in the barrel.
_LEAST_LEFT, _FEWEST_LOST = 0.75, 8


def low_charge_of(hits: Hits, detector: Detector) -> float | None:
    """Return the lowest decile of the clusters' log charge, relative to their layers' `charge`.

    Those clusters are from tracks along a sensor's normal, so this tells the cells' units.
    """
    if hits.clusters is None:
        return None
    usual = np.append(detector.column("charge"), 0)[detector.places(hits)]
    known = (usual > 0) & (hits.clusters[:, 2] > 0)
    if known.sum() < _ENOUGH_CLUSTERS:
        return None
    return float(np.quantile(np.log(hits.clusters[known, 2] / usual[known]), 0.1))


def problem_with_charges(hits: Hits, detector: Detector, low_charge: float) -> str | None:
    if hits.clusters is None or not hits.clusters.any():
        return NO_CELLS
    own = low_charge_of(hits, detector)
    return None if own is None or abs(own - low_charge) < _OTHER_CHARGE else OTHER_VALUES


def shapes_disagree(
    table: HitTable, detector: Detector, windows: Windows, layers: Layers, threads: int
) -> bool:
    """Count a slice's sure triplets with the cells and without, in the barrel and on the disks."""
    if not table.values["width"].any():
        return False
    distance = np.abs(table.values["phi"])
    tried = min(_HITS_TRIED, len(distance)) - 1
    rows = np.flatnonzero((distance <= np.partition(distance, tried)[tried]) & table.is_original)
    bare = table.values[rows]
    bare[["width", "length", "log_path", "cells_per_slope"]] = 0

    def sure(values: np.ndarray) -> np.ndarray:
        some = HitTable(
            rows,
            np.arange(len(rows)),
            values,
            table.layer[rows],
            table.features and table.features.take(rows),
        )
        search = WindowSearch(some, detector, windows, some.is_original, threads, len(rows))
        middle = search.filtered(layers, _SURE)["hits"][:, 1]
        return np.bincount(values["in_barrel"][middle].astype(int), minlength=2)

    left, without = sure(table.values[rows]), sure(bare)
    return bool(((left < _LEAST_LEFT * without) & (without - left > _FEWEST_LOST)).any())
