"""Telling without truth whether tracks scatter as much as the detector's calibration says.

A track's misfit is its chi2 over the median of a right fit's. Hits that are out of place raise it.
So does a weaker field, in which a track that looks stiff is soft. A stronger field lowers it.
"""

import numpy as np

from heptrkx.event.tracks import Tracks

_EDGES = np.arange(-80, 81) / 8  # of the bins, in the base-2 logarithm of the misfit
MISFIT_BINS = len(_EDGES) + 1
_FEWEST_DEGREES, _FEWEST_TRACKS = 2, 20
_ALLOWED = 1.8  # times the validation events' median, either way
_SPREAD = 4.0  # about three times that of one track's logarithm


def misfits(tracks: Tracks) -> np.ndarray:
    """Return [MISFIT_BINS] how many tracks have each misfit. Unfitted ones are left out."""
    ndf = tracks.columns.get("ndf", np.zeros(0))
    rows = ndf >= _FEWEST_DEGREES
    median = ndf[rows] * (1 - 2 / (9 * ndf[rows])) ** 3  # by Wilson and Hilferty
    ratio = tracks.columns.get("chi2", ndf)[rows] / median
    return np.bincount(np.digitize(np.log2(ratio + 1e-9), _EDGES), minlength=MISFIT_BINS)


def median_misfit(counts: np.ndarray) -> float | None:
    if counts.sum() < _FEWEST_TRACKS:
        return None
    return float(2 ** np.interp(counts.sum() / 2, np.cumsum(counts)[:-1], _EDGES))


def problem_with_misfits(counts: np.ndarray, usual: float | None) -> str | None:
    """Say how these tracks differ from those with the `usual` median, if they do."""
    if not (usual and (median := median_misfit(counts))):
        return None
    if abs(np.log(median / usual)) < np.log(_ALLOWED) + _SPREAD / np.sqrt(counts.sum()):
        return None
    cause = "the field is stronger, or the material thinner,"
    if median > usual:
        cause = "layers are out of place, or the field is weaker or the material thicker"
    return (
        f"the tracks' chi2 is {median / usual:.2g} times that of its validation events, as when "
        f"{cause} than the fit assumes, so their parameters and errors may be wrong. tracks.field "
        "gives another field"
    )
