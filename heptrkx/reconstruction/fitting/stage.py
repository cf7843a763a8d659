"""The stage of the chain that fits tracks, and gives them the columns that users get."""

from dataclasses import replace

import numpy as np

from heptrkx.event.calibration import Field
from heptrkx.event.hits import Hits
from heptrkx.event.tracks import COVARIANCES, PARAMETERS, Tracks
from heptrkx.reconstruction.findings import Findings
from heptrkx.reconstruction.track_fitter import TrackFitter
from heptrkx.settings.sections import TrackSettings

_STIFFEST = 1e-9  # 1/GeV, which gives a track that is exactly straight a finite pT


def fit_tracks(findings: Findings, _: TrackSettings) -> Findings:
    """Fit the tracks, if the findings have a fitter."""
    if not findings.fitter:
        return findings
    fitter = findings.fitter.with_slack(findings.follower.slack if findings.follower else 0)
    tracks, warnings = fitted(findings.hits, findings.tracks, fitter)
    return replace(findings, tracks=tracks, warnings=(*findings.warnings, *warnings))


def fitted(hits: Hits, tracks: Tracks, fitter: TrackFitter) -> tuple[Tracks, list[str]]:
    """Return the tracks with the fit's columns and each hit's residual, and any warning."""
    measurements, knows_their_layers = fitter.measurements(hits, tracks.hits)
    fits, residuals = fitter.fit(measurements, tracks.offsets)
    of_hits = {"residual_u": residuals["u"], "residual_v": residuals["v"]}
    of_hits["is_outlier"] = residuals["is_outlier"]
    columns = {**tracks.columns, **_columns(fits, fitter.calibration.field)}
    warning = "some hits are on layers that the fit does not know, and count as the nearest one's"
    warnings = [] if knows_their_layers else [warning]
    return replace(tracks, columns=columns, hit_columns=of_hits), warnings


def _columns(fits: np.ndarray, field: Field) -> dict[str, np.ndarray]:
    known = np.where(fits["fitted"], 1.0, np.nan)
    columns = dict(zip(PARAMETERS, fits["parameters"].T * known, strict=True))
    columns |= dict(zip(COVARIANCES, fits["covariance"].T * known, strict=True))
    for name in PARAMETERS:
        columns[f"sigma_{name}"] = np.sqrt(columns[f"sigma_{name}"])
    qop, theta = columns["qop"], columns["theta"]
    columns["pt"] = np.sin(theta) / np.maximum(np.abs(qop), _STIFFEST)
    columns["eta"], columns["charge"] = -np.log(np.tan(theta / 2)), np.copysign(known, qop)
    signed = ["qop", "charge", *(f"cov_{name}_qop" for name in PARAMETERS[:-1])]
    unknown = [] if field.has_sign else signed
    for name in unknown if field.gives_momentum else [*signed, "sigma_qop", "pt"]:
        columns[name] = np.full(len(fits), np.nan)
    counts = {name: fits[name] for name in ("ndf", "n_holes", "n_outliers", "fitted")}
    columns |= {"chi2": fits["chi2"] * known, "field_tesla": np.full(len(fits), field.strength)}
    return columns | counts
