"""Plots of the track fit: its accuracy, the pT spectrum, and one event's z0."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import PROMPT, Truth
from heptrkx.reporting.plot import BLUE, COLOURS, GREY, MARKERS, ORANGE, Plot, panels

Rows = Sequence[Mapping[str, Any]]

_AXES = {"pt": ("pT", r"Particle $p_\mathrm{T}$ [GeV]"), "eta": ("eta", r"Particle $\eta$")}
_SHOWN = {  # each quantity's name in words and on an axis, and the factor to its unit
    "d0": ("d0", r"$d_0$ [$\mu$m]", 1e3),
    "z0": ("z0", r"$z_0$ [$\mu$m]", 1e3),
    "pt": ("pT", r"$p_\mathrm{T}$ [%]", 100),
}
_PULLS = {"d0": "$d_0$", "z0": "$z_0$", "phi": r"$\phi$", "theta": r"$\theta$", "pt": "$q/p$"}
_Z_BINS, _WINDOW, _FEWEST_OF_A_VERTEX = 120, 12.0, 2  # the window is in mm
NAMES = (
    *(f"{x}_by_{axis}" for x in (*(f"resolution_{y}" for y in _SHOWN), "pulls") for axis in _AXES),
    *("spectrum", "vertices"),
)


def of_the_fit(fit: Mapping[str, Any]) -> Iterator[Plot]:
    if any(row["tracks"] for row in fit["spectrum"]):
        yield _spectrum(fit["spectrum"])
    for axis in _AXES:
        bins = fit[f"by_{axis}"]
        for name in _SHOWN:
            if rows := [row for row in bins if row[name]]:
                yield _resolution(rows, name, axis)
        if any(row[name] for row in bins for name in _PULLS):
            yield _pulls(bins, axis)


def _resolution(rows: Rows, name: str, axis: str) -> Plot:
    axes, (words, label, unit) = panels(), _SHOWN[name]
    width, bias = (unit * np.array([row[name][x] for row in rows]) for x in ("resolution", "bias"))
    axes.axhline(0, color=GREY, linewidth=1)
    _points(axes, rows, axis, width, width, 0, "Resolution")
    _points(axes, rows, axis, bias, 1.25 * width, 1, "Bias")
    axes.set(ylabel=f"Fitted less true {label}", ymargin=0.15)
    axes.legend()
    table = [
        (x["from"], x["to"], x[name]["resolution"], x[name]["bias"], x["tracks"]) for x in rows
    ]
    caption = f"The resolution and the bias of {words} against {_AXES[axis][0]}."
    header = "from", "to", "resolution", "bias", "tracks"
    return Plot(f"resolution_{name}_by_{axis}", caption, axes.figure, [header, *table])


def _pulls(bins: Rows, axis: str) -> Plot:
    axes, table = panels(), list[Any]([("of", "from", "to", "width", "bias", "tracks")])
    for level in (0, 1):
        axes.axhline(level, color=GREY, linewidth=1)
    for at, (name, label) in enumerate(_PULLS.items()):
        if rows := [row for row in bins if row[name]]:
            width, bias = np.transpose(
                [(x[name]["pull_width"], x[name]["pull_bias"]) for x in rows]
            )
            _points(axes, rows, axis, width, width, at, label)
            _points(axes, rows, axis, bias, 1.25 * width, at, None, fillstyle="none")
            both = zip(rows, width, bias, strict=True)
            shown = "qop" if name == "pt" else name
            table += [(shown, x["from"], x["to"], *own, x["tracks"]) for x, *own in both]
    low, high = axes.get_ylim()
    axes.set(ylabel="Width and bias of the pull", ylim=(low, high + 0.2 * (high - low)))
    axes.legend(loc="upper center", ncols=5, columnspacing=0.6, handletextpad=0.1)
    caption = (
        f"The pulls against {_AXES[axis][0]}. Their widths are filled and should be 1, and their "
        "biases are open and should be 0."
    )
    return Plot(f"pulls_by_{axis}", caption, axes.figure, table)


def _points(
    axes: Any,
    rows: Rows,
    axis: str,
    values: np.ndarray,
    spread: np.ndarray,
    style: int,
    label: str | None,
    **look: str,
) -> None:
    """`spread` is the error that a value of one track would have."""
    low, high, count = np.transpose([(row["from"], row["to"], row["tracks"]) for row in rows])
    middle = np.sqrt(low * high) if axis == "pt" else (low + high) / 2
    errors = spread / np.sqrt(count), np.abs([middle - low, high - middle])
    axes.errorbar(
        middle,
        values,
        *errors,
        MARKERS[style],
        color=COLOURS[style],
        elinewidth=1,
        label=label,
        **look,
    )
    axes.set_xlabel(_AXES[axis][1])
    if axis == "pt":
        _in_decades(axes)


def _in_decades(axes: Any) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _spectrum(rows: Rows) -> Plot:
    axes, edges = panels(), [rows[0]["from"], *(row["to"] for row in rows)]
    axes.stairs([x["particles"] for x in rows], edges, fill=True, color=ORANGE, label="Particles")
    axes.stairs([x["tracks"] for x in rows], edges, color=BLUE, linewidth=1.6, label="Tracks")
    axes.set(xlabel=r"$p_\mathrm{T}$ [GeV]", ylabel="Count", yscale="log")
    _in_decades(axes)
    axes.legend()
    caption = "The fitted pT of all tracks, over the true pT of the particles with enough hits."
    return Plot("spectrum", caption, axes.figure, [list(rows[0]), *([*x.values()] for x in rows)])


def vertices(tracks: Tracks, truth: Truth | None, name: str) -> Plot | None:
    """Draw one event's z0, over all of the beam spot and in its busiest part."""
    z0, error = (tracks.columns[key][tracks.columns["fitted"]] for key in ("z0", "sigma_z0"))
    if not len(z0):
        return None
    z0, true = np.sort(z0[error <= np.median(error)]), np.zeros(0)
    if truth and "vx" in truth.particles:
        born = truth.column("vz")[np.hypot(truth.column("vx"), truth.column("vy")) < PROMPT]
        places, counts = np.unique(born, return_counts=True)
        true = places[counts >= _FEWEST_OF_A_VERTEX]
    first = z0[np.argmax(np.searchsorted(z0, z0 + 0.8 * _WINDOW) - np.arange(len(z0)))]
    start, (low, high) = first - 0.1 * _WINDOW, np.quantile(z0, [0.005, 0.995])
    table: list[Any] = [("panel", "from", "to", "tracks", "true vertices")]
    spans = {"all": (low - 1, high + 1), "busiest": (start, start + _WINDOW)}
    for axes, (panel, span) in zip(both := panels(2), spans.items(), strict=True):
        counts, edges = np.histogram(z0, _Z_BINS, span)
        axes.stairs(counts, edges, fill=True, color=BLUE, label="Tracks")
        if len(shown := true[(true > span[0]) & (true < span[1])]):
            axes.plot(
                shown,
                np.full(len(shown), 1.1 * counts.max()),
                "|",
                color=ORANGE,
                markersize=12,
                label="True vertices",
            )
        axes.set(xlabel="$z_0$ [mm]", ylabel="Tracks", xlim=span, ylim=(0, 1.4 * counts.max() + 1))
        axes.legend(loc="upper center", ncols=2)
        columns = edges[:-1], edges[1:], counts, np.histogram(true, edges)[0]
        table += [(panel, *row) for row in zip(*columns, strict=True)]
    caption = (
        f"The z0 of the better measured half of the tracks of {name}, which peaks at vertices."
    )
    return Plot("vertices", caption, both[0].figure, table)
