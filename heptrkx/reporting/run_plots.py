"""Plots of how training went."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from heptrkx.reporting.plot import BLUE, GREY, ORANGE, RED, Plot, finish, panels
from heptrkx.settings.data import DataSettings

_POINTS = 200  # of the smoothed loss


def curves(lines: Iterable[Mapping[str, Any]]) -> Iterator[Plot]:
    trained, validated = [], {}
    for line in lines:
        if "valid" in line:
            validated[line["step"]] = line["valid"]
        else:
            trained.append((line["step"], line["loss"]))
    steps, valid = list(validated), list(validated.values())
    if trained:
        axes, points = panels(), np.array(trained)
        axes.plot(*points.T, color=BLUE, alpha=0.2, linewidth=0.6)
        means = [part.mean(axis=0) for part in np.array_split(points, min(len(points), _POINTS))]
        axes.plot(*np.transpose(means), color=BLUE, label="training")
        if valid:
            losses = np.array([each["loss"] for each in valid], float)
            axes.plot(steps, losses, "o-", color=ORANGE, markersize=3, label="validation")
        axes.set(xlabel="step", ylabel="loss", yscale="log" if points[:, 1].any() else "linear")
        axes.legend()
        yield finish(axes, "loss", "Loss.")
    if valid:
        axes = panels()
        series = {
            k: [each.get(k) for each in valid] for k in ("accuracy", "auc", "efficiency", "purity")
        }
        series["track efficiency"] = [
            (each.get("tracks") or {}).get("efficiency") for each in valid
        ]
        for name, values in series.items():
            if any(value is not None for value in values):
                axes.plot(steps, np.array(values, float), "o-", markersize=3, label=name)
        axes.set(xlabel="step", ylabel="on the validation events")
        if axes.lines:
            axes.legend()
        yield finish(axes, "validation", "Validation as training went.")


def event_sizes(which: str, n_nodes: np.ndarray, n_edges: np.ndarray, data: DataSettings) -> Plot:
    axes = panels()
    over = data.is_oversize(n_nodes, n_edges)
    for rows, colour in ((~over, BLUE), (over, RED)):
        axes.plot(n_nodes[rows], n_edges[rows], ".", color=colour, alpha=0.7)
    for key, line, style in (("max_nodes", axes.axvline, "--"), ("max_edges", axes.axhline, ":")):
        if limit := getattr(data, key):
            line(limit, color=RED, linestyle=style, label=f"data.{key} = {limit:,}")
    axes.set(xlabel="nodes", ylabel="edges")
    threshold = "No threshold was set."
    if data.max_nodes or data.max_edges:
        axes.legend()
        threshold = f"{over.sum()} are over the threshold, with data.oversize={data.oversize}."
    return finish(axes, "event_sizes", f"Sizes of the {len(over):,} {which} graphs. {threshold}")


def time_spent(summary: Mapping[str, Any]) -> Plot:
    axes, seconds = panels(), summary["time"]
    colours = [BLUE if name == "compute" else GREY for name in seconds]
    bars = axes.barh(list(seconds), list(seconds.values()), color=colours)
    axes.bar_label(bars, [f" {each / sum(seconds.values()):.1%}" for each in seconds.values()])
    axes.set(xlabel="seconds, mean over ranks", xmargin=0.15)
    axes.invert_yaxis()
    return finish(axes, "time", "Where the last job's time went.")
