"""The figures of an evaluation that a person reads first, as rows of a table."""

from collections.abc import Iterator, Mapping
from typing import Any

from heptrkx.system.text import some_of

_RATES = ("efficiency", "fake_rate", "duplicate_rate")
_FITTED = {  # each quantity's name, and the factor to the unit that it is shown in
    "d0": ("d0", 1, " mm"),
    "z0": ("z0", 1, " mm"),
    "phi": ("phi", 1e3, " mrad"),
    "theta": ("theta", 1e3, " mrad"),
    "pt": ("pT", 100, "%"),
}


def headline(metrics: Mapping[str, Any]) -> list[tuple[str, Any]]:
    shown_below = "track", "train", "truth", "odd"
    rows = [(name, value) for name, value in metrics.items() if not name.startswith(shown_below)]
    if seen := metrics.get("trained_on_graphs"):
        rows.append(("graphs trained on", f"{seen:,}, so these figures are too good"))
    if odd := metrics.get("odd_events"):
        rows.append(("odd events", some_of(odd)))
    if tracks := metrics.get("tracks"):
        rows += _of_tracks(tracks)
    if fit := metrics.get("track_fit"):
        rows += of_the_fit(fit)
    if notice := truth_notice(metrics):
        rows.append(("truth pT cut", notice))
    return rows


def truth_notice(metrics: Mapping[str, Any]) -> str | None:
    if not (cut := metrics.get("truth_pt_cut")):
        return None
    return f"only particles above {cut:.2g} GeV are in these graphs, which real data cannot match"


def targets_of(tracks: Mapping[str, Any]) -> str:
    """Say which particles count, if the metrics record that."""
    given = tracks.get("definitions", {})
    wordings = {
        "particle_min_pt": "true pT from {:g} GeV",
        "particle_max_eta": "|eta| up to {:g}",
        "particle_min_hits": "{} or more layers",
    }
    return ", ".join(text.format(given[key]) for key, text in wordings.items() if given.get(key))


def _of_tracks(tracks: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    only_targets = tracks.get("definitions", {}).get("scored") == "targets"
    for name in (*_RATES, "trackml_score"):
        if name == "fake_rate" and only_targets:
            yield "track fake rate", four_digits(tracks["fake_rate_of_all"])
        elif tracks[name] is not None:
            label = f"track {name.replace('_', ' ')}" if name in _RATES else "TrackML score"
            yield label, f"{tracks[name]:.4f} (true labels: {four_digits(tracks['ceiling'][name])})"
    yield "perfect tracks", four_digits(tracks["perfect"]["efficiency"])
    counted = f"{tracks['candidates']:,}{' of those particles' if only_targets else ''}"
    targets = f", with {wording}" if (wording := targets_of(tracks)) else ""
    yield "particles", f"{tracks['particles']:,}, from {tracks['denominator']}{targets}"
    yield "tracks", f"{counted}, by {tracks['builder']} at {tracks['score_cut']}"
    if only_targets:
        yield "fakes among those", four_digits(tracks["fake_rate"])
    if fakes := tracks.get("fakes_of_all_tracks"):
        yield "fakes of all tracks", ", ".join(f"{four_digits(x)} {k}" for k, x in fakes.items())
    if lhcb := tracks.get("lhcb"):
        found, ghosts, clones = (four_digits(lhcb[name]) for name in _RATES)
        yield "by LHCb's matching", f"efficiency {found}, ghosts {ghosts}, clones {clones}"
    for name, rows in tracks.get("by_column", {}).items():
        for row in rows:
            share = f"{row['efficiency']:.4f} of {row['particles']:,}"
            yield (
                f"efficiency at {name} {row['value']:.10g}",
                f"{share} (LHCb {row['lhcb_efficiency']:.4f})",
            )
    for each in tracks.get("by_pt", ()):
        by_rule = each, each["atlas"], each["lhc"], each["perfect"]
        own, atlas, lhc, perfect = (four_digits(rates["efficiency"]) for rates in by_rule)
        label = f"from {each['min_pt']:g} GeV" if each["min_pt"] else "at any pT"
        others = f"ATLAS {atlas}, LHC {lhc}, perfect {perfect}"
        yield f"efficiency {label}", f"{own} of {each['particles']:,} ({others})"
    for each in tracks.get("stages", ()):
        prompt = each["prompt_efficiency"]
        beside = "" if prompt is None else f" (born within 1 mm of the beam: {prompt:.4f})"
        yield f"left after {each['stage'].replace('_', ' ')}", f"{each['efficiency']:.4f}{beside}"


def of_the_fit(fit: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    tesla = {None: "unknown", 0: "none"}.get(fit["field_tesla"]) or f"{fit['field_tesla']:.3g} T"
    yield "field assumed", tesla
    yield "tracks not fitted", f"{fit['unfitted']:,} of {fit['all_tracks']:,}"
    for name, (label, factor, unit) in _FITTED.items():
        if own := fit[name]:
            width, bias = factor * own["resolution"], factor * own["bias"]
            pulls = f"pull width {own['pull_width']:.2f}"
            yield f"{label} resolution", f"{width:.3g}{unit} (bias {bias:.2g}{unit}, {pulls})"
    if fit["right_charge"] is not None:
        yield "right charge", f"{fit['right_charge']:.4f} of {fit['tracks']:,} matched tracks"


def four_digits(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"
