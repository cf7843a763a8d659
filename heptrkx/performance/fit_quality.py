"""Telling without truth whether tracks scatter as much as the detector's calibration says.

A track's misfit is its chi2 over the median of a right fit's. Hits that are out of place raise it.
So does a weaker field, in which a track that looks stiff is soft. A stronger field lowers it.
Central tracks show that best, since their chi2 is mostly from scattering, so they are held apart.
"""

import numpy as np

from heptrkx.event.tracks import Tracks

_EDGES = np.arange(-80, 81) / 8  # of the bins, in the base-2 logarithm of the misfit
_CENTRAL = 1.3  # |eta|
_FEWEST_DEGREES, _FEWEST_TRACKS = 2, 20
_ALLOWED = 1.5, 2.0  # times the validation events' median, either way, for each of the two
_SPREAD = 4.0  # about three times that of one track's logarithm

Medians = list[float | None]  # of central tracks, and of forward ones


def misfit_counts(tracks: Tracks | None = None) -> np.ndarray:
    """Return [2, bins] how many central and forward tracks have each misfit, of those fitted."""
    counts = np.zeros((2, len(_EDGES) + 1), int)
    if tracks is not None and "ndf" in tracks.columns:
        rows = tracks.columns["ndf"] >= _FEWEST_DEGREES
        ndf, chi2, eta = (tracks.columns[name][rows] for name in ("ndf", "chi2", "eta"))
        median = ndf * (1 - 2 / (9 * ndf)) ** 3  # by Wilson and Hilferty
        bins = np.digitize(np.log2(chi2 / median + 1e-9), _EDGES)
        np.add.at(counts, ((np.abs(eta) > _CENTRAL).astype(int), bins), 1)
    return counts


def median_misfits(counts: np.ndarray) -> Medians:
    return [
        float(2 ** np.interp(own.sum() / 2, np.cumsum(own)[:-1], _EDGES))
        if own.sum() >= _FEWEST_TRACKS
        else None
        for own in counts
    ]


def problem_with_misfits(counts: np.ndarray, usual: Medians | None) -> str | None:
    """Say how these tracks differ from those with the `usual` medians, if they do."""
    groups = zip(counts, median_misfits(counts), usual or (), _ALLOWED, strict=False)
    for own, median, expected, times in groups:
        allowed = np.log(times) + _SPREAD / np.sqrt(own.sum() + 1)
        if median and expected and abs(np.log(median / expected)) > allowed:
            return _description(median / expected)
    return None


def _description(ratio: float) -> str:
    cause = "the field is stronger, or the material thinner,"
    if ratio > 1:
        cause = "layers are out of place, or the field is weaker or the material thicker"
    return (
        f"the tracks' chi2 is {ratio:.2g} times that of its validation events, as when "
        f"{cause} than the fit assumes, so their parameters and errors may be wrong. tracks.field "
        "gives another field"
    )
