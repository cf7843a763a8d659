"""Plots of the scores of edges, or of nodes in two classes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import expit, logit

from heptrkx.reporting.plot import BLUE, COLOURS, GREY, ORANGE, Plot, panels, plain
from heptrkx.tasks.edge_metrics import Histogram

NAMES = ("scores", "roc", "cut")
_ROC_POINTS = 300


def kinds(on_nodes: bool) -> tuple[str, str]:
    """What those that should score high are called, and the others."""
    return ("class 1 nodes", "class 0 nodes") if on_nodes else ("true edges", "fake edges")


def of_one_run(histogram: Histogram, on_nodes: bool, cut: float | None) -> Iterator[Plot]:
    logits, fakes, trues = histogram.table()
    if not len(logits):
        return
    scores, bins, axes = expit(logits.astype(float)), np.linspace(0, 1, 51), panels()
    heights = [np.histogram(scores, bins, weights=counts)[0] for counts in (trues, fakes)]
    for own, name, colour in zip(heights, kinds(on_nodes), (BLUE, ORANGE), strict=True):
        axes.stairs(own, bins, color=colour, linewidth=1.6, label=name.capitalize())
    axes.set(xlabel="Score", ylabel=f"{'Nodes' if on_nodes else 'Edges'} / 0.02", yscale="log")
    axes.legend(loc="upper center")
    rows = [("from", "to", *kinds(on_nodes)), *zip(bins[:-1], bins[1:], *heights, strict=True)]
    yield Plot("scores", "Scores of {} and of {}.".format(*kinds(on_nodes)), axes.figure, rows)
    if fakes.any() and trues.any():
        yield from roc({"": histogram}, on_nodes)
        yield _against_the_cut(histogram, on_nodes, cut)


def roc(histograms: Mapping[str, Histogram], on_nodes: bool) -> Iterator[Plot]:
    axes, (high, low) = panels(), kinds(on_nodes)
    rows: list[Any] = [("run", f"share of {low} accepted", f"share of {high} accepted")]
    for (name, histogram), colour in zip(histograms.items(), COLOURS, strict=False):
        fakes, trues = _at_least(histogram)
        if fakes[0] and trues[0]:
            at = np.unique(np.searchsorted(-fakes, -np.geomspace(1, fakes[0], _ROC_POINTS).round()))
            points = fakes[at] / fakes[0], trues[at] / trues[0]
            axes.plot(*points, color=colour, label=plain(name))
            rows += [(name, *point) for point in zip(*points, strict=True)]
    axes.set(xscale="log", xlabel=f"Share of {low} accepted", ylabel=f"Share of {high} accepted")
    if axes.lines:
        if len(histograms) > 1:
            axes.legend(loc="lower right")
        yield Plot("roc", "ROC curve.", axes.figure, rows)


def _against_the_cut(histogram: Histogram, on_nodes: bool, cut: float | None) -> Plot:
    axes, cuts, (fakes, trues) = panels(), np.linspace(0.01, 0.99, 99), _at_least(histogram)
    at = np.searchsorted(histogram.table()[0], logit(cuts), side="right")
    accepted = np.where(trues[at] + fakes[at], trues[at] + fakes[at], np.nan)
    efficiency, purity = trues[at] / trues[0], trues[at] / accepted
    axes.plot(cuts, efficiency, color=BLUE, label="Efficiency")
    axes.plot(cuts, purity, color=ORANGE, label="Purity")
    if cut is not None:
        axes.axvline(cut, color=GREY, linestyle="--", label="Cut for tracks")
    axes.set(xlabel="Score cut", ylabel=f"{'Node' if on_nodes else 'Edge'} efficiency and purity")
    axes.legend()
    rows = [("cut", "efficiency", "purity"), *zip(cuts.round(2), efficiency, purity, strict=True)]
    caption = f"Efficiency and purity for {kinds(on_nodes)[0]}, against the cut."
    return Plot("cut", caption, axes.figure, rows)


def _at_least(histogram: Histogram) -> list[np.ndarray]:
    """How many fakes, and how many trues, score at least each logit; and none past the last."""
    return [np.append(np.cumsum(counts[::-1])[::-1], 0) for counts in histogram.table()[1:]]
