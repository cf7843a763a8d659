"""Plots of the tracks' efficiency, fake rate and duplicate rate, for one run or several."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator, NullLocator, ScalarFormatter

from heptrkx.reporting.plot import COLOURS, MARKERS, ORANGE, STEPS, Plot, panels, plain

Rows = Sequence[Mapping[str, Any]]


class _Axis(NamedTuple):
    name: str  # in those of the files
    in_words: str
    label: str
    of_tracks: str  # the label where tracks are counted, and not particles


_PT, _ETA, _EVENT = r"Particle $p_\mathrm{T}$ [GeV]", r"Particle $\eta$", "Hits in the event"
_AXES = {
    "pt": _Axis("pt", "pT", _PT, _PT),
    "eta": _Axis("eta", "eta", _ETA, _ETA),
    "length": _Axis("length", "the number of hits", "Hits of the particle", "Hits of the track"),
    "hits": _Axis("size", "the size of the event", _EVENT, _EVENT),
}
_RATES = {
    "efficiency": ("tracks", "Track efficiency"),
    "fake_rate": ("fakes", "Fake rate"),
    "duplicate_rate": ("duplicates", "Duplicate rate"),
}
NAMES = ("stages", *(f"{x}_{axis.name}" for x, _ in _RATES.values() for axis in _AXES.values()))


def rates(runs: Mapping[str, Mapping[str, Rows]]) -> Iterator[Plot]:
    """`runs` has each one's bins by axis. One alone is drawn beside what true labels give."""
    for axis in _AXES:
        for rate in _RATES:
            series = {name: [row for row in bins[axis] if row[rate]] for name, bins in runs.items()}
            if any(series.values()):
                yield _rate(series, axis, rate)


def _rate(series: Mapping[str, Rows], axis: str, rate: str) -> Plot:
    axes, (prefix, title), about = panels(), _RATES[rate], _AXES[axis]
    table: list[Any] = [("run", "from", "to", rate, "lower", "upper", "with true labels", "count")]
    shown, widths = list[float](), list[float]()
    for at, (name, rows) in enumerate(series.items()):
        if not rows:
            continue
        low, high = _ends(rows, axis)
        value, lower, upper = np.transpose([row[rate] for row in rows])
        ceiling = np.array([(row["ceiling"][rate] or [np.nan])[0] for row in rows])
        if len(series) == 1:
            axes.hlines(ceiling, low, high, color=ORANGE, linewidth=3, label="With true labels")
            shown += [*ceiling]
        middle = low + (high - low) * (0.5 + 0.5 * ((at + 0.5) / len(series) - 0.5))
        errors = np.maximum([value - lower, upper - value], 0), [middle - low, high - middle]
        look = {"color": COLOURS[at], "elinewidth": 1, "label": plain(name) or "Model"}
        axes.errorbar(middle, value, *errors, MARKERS[at], zorder=3, **look)
        shown, widths = [*shown, *value], [*widths, *(upper - lower)]
        counted = "particles" if rate == "efficiency" else "candidates"
        table += [
            (name, row["from"], row["to"], *row[rate], own, row[counted])
            for row, own in zip(rows, ceiling, strict=True)
        ]
    # A bin of one particle has an interval that would flatten all the others.
    room = max(1.5 * np.median(widths), 1e-3)
    bottom, top = max(np.nanmin(shown) - room, 0), min(np.nanmax(shown) + room, 1)
    span, legend_rows = top - bottom, -(-max(len(series), 2) // 2)
    axes.set_ylim(bottom - 0.05 * span, top + (0.06 + 0.13 * legend_rows) * span)
    ticks = MaxNLocator(6, steps=STEPS).tick_values(bottom, top)
    axes.set_yticks([tick for tick in ticks if bottom <= tick <= top])
    _scale(axes, axis)
    axes.set(xlabel=about.label if rate == "efficiency" else about.of_tracks, ylabel=title)
    axes.legend(loc="upper center", ncols=2, frameon=True, edgecolor="none", framealpha=1)
    caption = f"{title} against {about.in_words}, with 68% intervals."
    if rate != "efficiency" and axis in ("pt", "eta"):
        caption += " A track counts at the particle that gave it most hits."
    return Plot(f"{prefix}_{about.name}", caption, axes.figure, table)


def _ends(rows: Rows, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Of each bin as it is drawn. The first and the last may be open."""
    low = np.array([row["to"] - 0.5 if row["from"] is None else row["from"] for row in rows])
    high = np.array([row["from"] * 1.125 if row["to"] is None else row["to"] for row in rows])
    return (low - 0.5, low + 0.5) if axis == "length" else (low, high)


def _scale(axes: Any, axis: str) -> None:
    if axis == "pt":
        high = axes.get_xlim()[1]
        axes.set_xscale("symlog", linthresh=1, linscale=0.6)
        ticks = [0, 0.5, 1, 2, 5, 10, 20, 50, 100, 500]
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(0, high)
    elif axis != "eta":
        most = 5 if axis == "hits" else 10
        axes.xaxis.set_major_locator(MaxNLocator(most, steps=STEPS, integer=True))
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.xaxis.set_minor_locator(NullLocator())


def stages(runs: Mapping[str, Rows]) -> Iterator[Plot]:
    """`runs` has each one's efficiency after each stage."""
    longest = sorted(runs.values(), key=len, reverse=True)
    order = list(dict.fromkeys(row["stage"] for rows in longest for row in rows))
    if not order:
        return
    axes = panels()
    for at, (name, rows) in enumerate(runs.items()):
        kinds = {"efficiency": plain(name)}
        if len(runs) == 1:
            kinds = {"efficiency": "All", "prompt_efficiency": "Born within 1 mm of the beam"}
        for more, (key, label) in enumerate(kinds.items()):
            if points := [(order.index(x["stage"]), x[key]) for x in rows if x[key] is not None]:
                look = {"marker": MARKERS[at + more], "color": COLOURS[at + more], "label": label}
                axes.plot(*np.transpose(points), **look)
    names = [stage.replace("_", "\n") for stage in order]
    axes.set_xticks(range(len(order)), names, fontsize=11)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel="After the stage", ylabel="Share of the particles left", xmargin=0.1)
    axes.legend()
    table = [(name, *row.values()) for name, rows in runs.items() for row in rows]
    header = "run", "stage", "efficiency", "prompt_efficiency"
    caption = "A particle is left while true links still join over half of its hits."
    yield Plot("stages", caption, axes.figure, [header, *table])
