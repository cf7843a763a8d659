"""A track's score: the chance that it is real, by a logistic regression on validation events."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from heptrkx.reconstruction.findings import Findings
from heptrkx.settings.sections import TrackSettings

_SUREST = 10.0  # logits beyond this count as no surer
_ROUNDS = 50


def score_tracks(findings: Findings, _: TrackSettings) -> Findings:
    """Add the column `score`, if the run's validation has calibrated it."""
    if not (findings.fitter and (weights := findings.fitter.score_weights)):
        return findings
    tracks = findings.tracks
    score = expit((score_features(findings) * weights).sum(axis=1))
    return replace(findings, tracks=replace(tracks, columns={**tracks.columns, "score": score}))


def score_features(findings: Findings) -> np.ndarray:
    """Return [T, F] numbers near 1 for each fitted track. Saved weights rely on their order."""
    tracks, columns = findings.tracks, findings.tracks.columns
    ends = findings.graph_hits[findings.graph.ends]
    inner, outer = tracks.track_id[ends]
    within, best = (inner == outer) & (inner > 0), np.full(tracks.n_hits, -np.inf)
    for end in ends:
        np.maximum.at(best, end[within], findings.logits[within])
    # A copy of a hit has no edge of its own.
    sureness = np.where(np.isinf(best), _SUREST, best.clip(-_SUREST, _SUREST))[tracks.hits] / 3
    misfit = np.log((columns["chi2"] + 1) / np.maximum(columns["ndf"] + 1, 1))
    features = [
        np.ones(len(tracks)),
        np.minimum.reduceat(sureness, tracks.offsets[:-1]),
        np.bincount(tracks.track_rows, sureness) / tracks.sizes,
        np.log(tracks.sizes),
        tracks.sizes <= 3,
        ~columns["fitted"],
        misfit,
        np.maximum(misfit, 0),
        np.log1p(columns["n_holes"]),
        np.log1p(columns["n_outliers"]),
        np.log1p(np.abs(columns["d0"] / columns["sigma_d0"])),
        np.log(columns["sigma_theta"] / np.sin(columns["theta"])) / 3,  # which soft tracks widen
        np.abs(columns["eta"]) / 2,
    ]
    return np.nan_to_num(np.column_stack(features), posinf=0, neginf=0)


def calibrated_weights(features: np.ndarray, is_real: np.ndarray) -> list[float]:
    """Fit by Newton's method. The prior keeps a few tracks, all real, from giving certainty."""
    centre = features.mean(axis=0) * (np.arange(features.shape[1]) > 0)
    centred, weights = features - centre, np.zeros(features.shape[1])
    prior = np.diag(np.where(np.arange(len(weights)) > 0, 1.0, 0.1))
    for _ in range(_ROUNDS):
        chance = expit(centred @ weights)
        curvature = (centred.T * (chance * (1 - chance))) @ centred + prior
        step = np.linalg.solve(curvature, centred.T @ (is_real - chance) - prior @ weights)
        weights += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    weights[0] -= weights @ centre
    return weights.round(6).tolist()
