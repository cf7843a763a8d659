"""Plots of what the model finds."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from scipy.special import expit, logit

from heptrkx.reporting.plot import BLUE, GREY, ORANGE, RED, Plot, finish, panels
from heptrkx.tasks.edge_metrics import Histogram
from heptrkx.tracking.event import Event

_AXES = {  # the file's name, and the label
    "pt": ("tracks_pt", "pT, GeV"),
    "eta": ("tracks_eta", "eta"),
    "hits": ("tracks_size", "hits in the event"),
}
_MOST_DRAWN = 20_000  # edges of each kind


def of_edges(histogram: Histogram, cut: float) -> Iterator[Plot]:
    logits, fakes, trues = histogram.table()
    if not len(logits):
        return
    scores, bins = expit(logits.astype(float)), np.linspace(0, 1, 51)
    axes = panels()
    for counts, name, colour in ((trues, "true", BLUE), (fakes, "fake", ORANGE)):
        heights = np.histogram(scores, bins, weights=counts)[0]
        axes.stairs(heights, bins, color=colour, linewidth=1.5, label=f"{name} edges")
    axes.set(xlabel="score", ylabel="edges", yscale="log")
    axes.legend(loc="upper center")
    yield finish(axes, "scores", "Scores of true and fake edges.")

    # How many score at least each logit, and none past the last.
    fakes, trues = (np.append(np.cumsum(counts[::-1])[::-1], 0) for counts in (fakes, trues))
    if not (fakes[0] and trues[0]):
        return
    axes = panels()
    axes.plot(fakes[fakes > 0] / fakes[0], trues[fakes > 0] / trues[0], color=BLUE)
    axes.set_xscale("log")
    axes.set(xlabel="share of fake edges accepted", ylabel="share of true edges accepted")
    yield finish(axes, "roc", "ROC curve.")

    axes, cuts = panels(), np.linspace(0.01, 0.99, 99)
    at = np.searchsorted(logits, logit(cuts), side="right")
    accepted = np.where(trues[at] + fakes[at], trues[at] + fakes[at], np.nan)
    axes.plot(cuts, trues[at] / trues[0], color=BLUE, label="efficiency")
    axes.plot(cuts, trues[at] / accepted, color=ORANGE, label="purity")
    axes.axvline(cut, color=GREY, linestyle="--", label="cut for tracks")
    axes.set(xlabel="score cut", ylabel="of edges")
    axes.legend()
    yield finish(axes, "cut", "Edge efficiency and purity against the cut.")


def of_tracks(bins: Mapping[str, list[dict[str, Any]]]) -> Iterator[Plot]:
    for axis, (name, label) in _AXES.items():
        if not (rows := [row for row in bins[axis] if row["efficiency"]]):
            continue
        low = np.array([row["to"] - 0.5 if row["from"] is None else row["from"] for row in rows])
        high = np.array(
            [row["to"] if row["to"] is not None else row["from"] * 1.25 for row in rows]
        )
        middle, half = (low + high) / 2, (high - low) / 2
        value, lower, upper = np.transpose([row["efficiency"] for row in rows])
        ceiling = [row["ceiling"]["efficiency"][0] for row in rows]
        axes = panels()
        axes.hlines(ceiling, low, high, color=ORANGE, linewidth=3, label="true labels")
        errors = np.maximum([value - lower, upper - value], 0)
        axes.errorbar(middle, value, errors, half, "o", color=BLUE, markersize=3, label="model")
        # A bin of one particle has an interval that would flatten all the others.
        axes.set_ylim(bottom=min(*value, *ceiling) - 2 * np.median(upper - lower))
        if axis == "pt":
            axes.set_xscale("symlog", linthresh=1)
            ticks = [0, 0.5, 1, 2, 5, 10, 20]
            axes.set_xticks(ticks, map(str, ticks))
            axes.set_xlim(0, 1.05 * high.max())
        axes.set(xlabel=label, ylabel="track efficiency")
        axes.legend()
        against = label.partition(",")[0]
        yield finish(
            axes, name, f"Double-majority efficiency against {against}, with 68% intervals."
        )


def event_display(event: Event, logits: np.ndarray, cut: float) -> Plot:
    assert event.position is not None
    r, phi, z = event.position
    true, chosen = event.labels(), logits > logit(cut)
    kinds = {
        "found": (true & chosen, GREY, 0.25),
        "missed": (true & ~chosen, BLUE, 1.6),
        "fake": (~true & chosen, RED, 1.6),
    }
    views = {("z", "r"): (z, r), ("x", "y"): (r * np.cos(phi), r * np.sin(phi))}
    for axes, (names, view) in zip(panels(2, 4.8), views.items(), strict=True):
        points = np.stack(view, axis=1)
        for name, (rows, colour, width) in kinds.items():
            edges = np.flatnonzero(rows)
            ends = event.ends[:, edges[:: len(edges) // _MOST_DRAWN + 1]]
            label = f"{name}: {len(edges):,}"
            axes.add_collection(
                LineCollection(points[ends.T], color=colour, linewidth=width, label=label)
            )
        axes.update_datalim(points)
        axes.autoscale()
        axes.set(xlabel=f"{names[0]}, mm", ylabel=f"{names[1]}, mm")
    axes.set_aspect("equal")
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    caption = f"{event.name} in r-z and x-y, at a cut of {cut}."
    if max(rows.sum() for rows, *_ in kinds.values()) >= _MOST_DRAWN:
        caption += f" At most {_MOST_DRAWN:,} edges of each kind are drawn."
    return finish(axes, "event", caption)
