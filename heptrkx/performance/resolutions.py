"""Holding fitted tracks against their particles: resolutions, biases, pulls and the pT spectrum."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from heptrkx.event.calibration import BENDING
from heptrkx.event.geometry import wrap
from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import Truth
from heptrkx.performance.matching import Matches
from heptrkx.performance.row_sample import RowSample

QUANTITIES = ("d0", "z0", "phi", "theta", "pt")
_SPECTRUM = np.logspace(-2, 4, 73)  # GeV
_FEWEST, _A_BIN, _MOST_BINS = 5, 100, 12  # tracks of a figure; of a bin, at least


class Accuracy(TypedDict):
    """In mm and radians. For pT the first two are shares of it, and the pull is that of q/p."""

    resolution: float  # half the width of the central 68% of the fitted less the true values
    bias: float  # their median
    pull_width: float  # the same two, of those differences over the fit's errors
    pull_bias: float


class ResolutionTally:
    """It counts each target's best track, if that matches it by double majority."""

    def __init__(self) -> None:
        self._sample, self._spectra = RowSample(), np.zeros((2, len(_SPECTRUM) - 1), int)
        self._tracks, self._unfitted, self._tesla = 0, 0, np.nan

    def add(self, tracks: Tracks, truth: Truth, matches: Matches, targets: np.ndarray) -> None:
        """`targets` is [2, P]: the particles that count, and those that would at any pT."""
        columns = tracks.columns
        self._tracks += len(tracks)
        self._unfitted += int((~columns["fitted"]).sum())
        self._tesla = np.append(self._tesla, columns["field_tesla"])[-1]
        for counts, pt in zip(
            self._spectra, (truth.column("pt")[targets[1]], columns["pt"]), strict=True
        ):
            counts += np.histogram(pt[np.isfinite(pt)], _SPECTRUM)[0]
        good = ~matches.fake[0] & ~matches.duplicate[0] & matches.are_of(targets[0])
        good &= columns["fitted"]
        names = "pt", "eta", "phi", "q", "vx", "vy", "vz"
        true = {name: truth.column(name)[matches.majority[good]] for name in names}
        self._sample.add(differences(tracks.select(good).columns, true))

    def merge(self, other: "ResolutionTally") -> None:
        self._sample.merge(other._sample)
        self._spectra += other._spectra
        self._tracks, self._unfitted = (
            self._tracks + other._tracks,
            self._unfitted + other._unfitted,
        )
        self._tesla = other._tesla if other._tracks else self._tesla

    def metrics(self) -> dict[str, Any] | None:
        if not self._sample:
            return None
        rows, filled = self._sample.rows(), np.flatnonzero(self._spectra.any(axis=0))
        charges = rows[np.isfinite(rows[:, 2]), 2]
        spectrum = [
            {"from": float(_SPECTRUM[at]), "to": float(_SPECTRUM[at + 1])}
            | dict(zip(("particles", "tracks"), self._spectra[:, at].tolist(), strict=True))
            for at in (range(filled[0], filled[-1] + 1) if len(filled) else ())
        ]
        return _accuracies(rows) | {
            "all_tracks": self._tracks,
            "unfitted": self._unfitted,
            "field_tesla": None if np.isnan(self._tesla) else float(self._tesla),
            "right_charge": float(charges.mean()) if len(charges) else None,
            "by_pt": _binned(rows, 0),
            "by_eta": _binned(rows, 1),
            "spectrum": spectrum,
        }


def true_perigee(true: Mapping[str, np.ndarray], tesla: Any) -> dict[str, np.ndarray]:
    """Follow each particle's helix from its vertex to the z axis, in a uniform field."""
    curvature = np.nan_to_num(BENDING * true["q"] * tesla / true["pt"])
    radius = 1 / np.where(np.abs(curvature) > 1e-9, curvature, 1e-9)
    x, y = true["vx"] + radius * np.sin(true["phi"]), true["vy"] - radius * np.cos(true["phi"])
    phi = np.arctan2(np.sign(radius) * x, -np.sign(radius) * y)
    return {
        "d0": radius - np.sign(radius) * np.hypot(x, y),
        "z0": true["vz"] - radius * wrap(phi - true["phi"]) * np.sinh(true["eta"]),
        "phi": np.where(np.isnan(phi), true["phi"], phi),
        "theta": 2 * np.arctan(np.exp(-true["eta"])),
    }


def differences(fitted: Mapping[str, np.ndarray], true: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return for each track its true pT and eta, whether its charge is right, the difference in
    each of QUANTITIES, and the pull of each. What is unknown is NaN."""
    perigee = true_perigee(true, fitted["field_tesla"])
    missed = {name: fitted[name] - values for name, values in perigee.items()}
    missed["phi"], pt = wrap(missed["phi"]), np.where(true["pt"] > 0, true["pt"], np.nan)
    eta = np.where(np.isnan(true["eta"]), fitted["eta"], true["eta"])
    agreement = np.sign(fitted["charge"] * true["q"])
    inverse = 1 / (fitted["pt"] * np.cosh(fitted["eta"])) - np.nan_to_num(agreement, nan=1) / (
        pt * np.cosh(eta)
    )
    pulls = [missed[name] / fitted[f"sigma_{name}"] for name in missed]
    pulls.append(inverse * np.nan_to_num(fitted["charge"], nan=1) / fitted["sigma_qop"])
    columns = pt, eta, (agreement + 1) / 2, *missed.values(), fitted["pt"] / pt - 1, *pulls
    return np.column_stack(columns)


def width_and_median(values: np.ndarray) -> tuple[float, float]:
    low, median, high = np.quantile(values, [0.1587, 0.5, 0.8413]).tolist()
    return (high - low) / 2, median


def _accuracies(rows: np.ndarray) -> dict[str, Any]:
    found: dict[str, Accuracy | None] = dict.fromkeys(QUANTITIES)
    for name, (missed, pulls) in zip(
        QUANTITIES, rows[:, 3:].reshape(len(rows), 2, -1).T, strict=True
    ):
        if (known := np.isfinite(missed * pulls)).sum() >= _FEWEST:
            (resolution, bias), pull = (
                width_and_median(missed[known]),
                width_and_median(pulls[known]),
            )
            found[name] = Accuracy(
                resolution=resolution, bias=bias, pull_width=pull[0], pull_bias=pull[1]
            )
    return {"tracks": len(rows), **found}


def _binned(rows: np.ndarray, column: int) -> list[dict[str, Any]]:
    """Bins of equal width in eta or in log pT span the data. Thin ones join their neighbours."""
    rows = rows[np.isfinite(rows[:, column])]
    if len(values := np.sort(rows[:, column])) < _FEWEST:
        return []
    low, high = np.quantile(values, [0.002, 0.998])
    edges = [values[0]]
    for edge in (np.linspace if column else np.geomspace)(low, high, _MOST_BINS + 1)[1:-1]:
        edge = round(edge, 1) if column else float(f"{edge:.2g}")
        last, own = np.searchsorted(values, [edges[-1], edge])
        if min(own - last, len(values) - own) >= _A_BIN:
            edges.append(edge)
    place, ends = np.digitize(rows[:, column], edges) - 1, np.append(edges, values[-1]).tolist()
    return [
        {"from": ends[at], "to": ends[at + 1]} | _accuracies(rows[place == at])
        for at in range(len(edges))
    ]
