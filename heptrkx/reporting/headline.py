"""The figures of an evaluation that a person reads first, as rows of a table."""

from collections.abc import Mapping
from typing import Any

_RATES = ("efficiency", "fake_rate", "duplicate_rate")


def headline(metrics: Mapping[str, Any]) -> list[tuple[str, Any]]:
    rows = [(name, value) for name, value in metrics.items() if not name.startswith("track")]
    if not (tracks := metrics.get("tracks")):
        return rows
    for name in (*_RATES, "trackml_score"):
        if tracks[name] is not None:
            label = f"track {name.replace('_', ' ')}" if name in _RATES else "TrackML score"
            rows.append((label, f"{tracks[name]:.4f} (true labels: {_shown(tracks, name)})"))
    return [
        *rows,
        ("tracks", f"{tracks['candidates']:,}, by {tracks['builder']} at {tracks['score_cut']}"),
        ("particles", f"{tracks['particles']:,}, from {tracks['denominator']}"),
    ]


def _shown(tracks: Mapping[str, Any], name: str) -> str:
    value = tracks["ceiling"][name]
    return "undefined" if value is None else f"{value:.4f}"
