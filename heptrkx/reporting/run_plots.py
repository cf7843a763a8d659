"""Plots of how training went."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator, NullLocator

from heptrkx.data.indexing import evenly_spaced
from heptrkx.reporting.plot import BLUE, COLOURS, GREY, ORANGE, RED, STEPS, Plot, panels, plain
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.metrics_log import read_metrics, scalars
from heptrkx.settings.data import DataSettings

_POINTS, _MOST_DOTS = 200, 5000  # of the smoothed loss; of the graphs' sizes
_VALIDATED = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "auc": "AUC",
    "efficiency": "Efficiency",
    "purity": "Purity",
    "tracks/efficiency": "Track efficiency",
}
_COMPARED = {key: f"validation_{key.replace('/', '_')}" for key in ("loss", "accuracy", "auc")}
_COMPARED["tracks/efficiency"] = "validation_tracks"
NAMES = (
    "loss_in_time",
    "validation_loss_in_time",
    "loss",
    "validation",
    "event_sizes",
    "time",
    *_COMPARED.values(),
)


class History(NamedTuple):
    """Each curve is [points, 2]: steps and values."""

    loss: np.ndarray  # as means over stretches of steps
    validated: dict[str, np.ndarray]
    times: np.ndarray  # seconds over all jobs, up to each step; none unless known from the first

    @classmethod
    def of(cls, folder: RunFolder) -> "History":
        trained, validated = [], {}
        for line in [] if folder.is_pretrained else read_metrics(folder.metrics):
            if "valid" in line:
                validated[line["step"]] = dict(scalars(line["valid"]))
            else:
                trained.append((line["step"], line["loss"]))
        parts = np.array_split(trained, min(len(trained), _POINTS)) if trained else []
        curves = {
            key: np.array([(step, own[key]) for step, own in validated.items() if key in own])
            for key in _VALIDATED
        }
        means = np.array([part.mean(axis=0) for part in parts])
        times = [(line["step"], line["seconds"]) for line in read_metrics(folder.times)]
        is_timed = bool(times) and times[0][0] == 1
        curves = {key: points for key, points in curves.items() if len(points)}
        return cls(means, curves, np.array(times if is_timed else []))

    def in_time(self, curve: np.ndarray) -> np.ndarray:
        """With seconds in place of steps."""
        if not (len(curve) and len(self.times)):
            return np.zeros(0)
        return np.column_stack([np.interp(curve[:, 0], *self.times.T), curve[:, 1]])


def of_one_run(history: History) -> Iterator[Plot]:
    others = dict(history.validated)
    if len(history.loss):
        curves = {"Training": history.loss, "Validation": others.get("loss", np.zeros(0))}
        yield _curves("loss", "Loss", curves, "Loss. In training it is a mean over nearby steps.")
    others.pop("loss", None)
    if others:
        curves = {_VALIDATED[key]: points for key, points in others.items()}
        yield _curves(
            "validation", "On the validation events", curves, "Validation during training."
        )


def of_several(histories: Mapping[str, History]) -> Iterator[Plot]:
    if any(len(each.loss) for each in histories.values()):
        curves = {name: each.loss for name, each in histories.items()}
        yield _curves("loss", "Training loss", curves, "Each point is a mean over nearby steps.")
    for key, file in _COMPARED.items():
        curves = {name: each.validated.get(key, np.zeros(0)) for name, each in histories.items()}
        if any(map(len, curves.values())):
            title = _VALIDATED[key] if key == "auc" else _VALIDATED[key].lower()
            yield _curves(
                file, f"Validation {title}", curves, "On each run's own validation events."
            )
    caption = "The time is that of all of a run's jobs, with compiling and validation."
    for file, label, curve_of in (
        ("loss_in_time", "Training loss", lambda own: own.loss),
        ("validation_loss_in_time", "Validation loss", lambda own: own.validated.get("loss", ())),
    ):
        curves = {name: each.in_time(curve_of(each)) for name, each in histories.items()}
        if any(map(len, curves.values())):
            yield _curves(file, label, curves, caption, in_time=True)


def _curves(
    name: str, label: str, curves: Mapping[str, np.ndarray], caption: str, in_time: bool = False
) -> Plot:
    axes = panels()
    for (own, points), colour in zip(curves.items(), COLOURS, strict=False):
        if len(points):
            marker = "o" if len(points) < 40 else ""
            axes.plot(*points.T, color=colour, marker=marker, markersize=3, label=plain(own))
    axes.set(xlabel="Time in training [s]" if in_time else "Step", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=STEPS, integer=not in_time))
    values = np.concatenate([points[:, 1] for points in curves.values() if len(points)])
    if label.lower().endswith("loss") and 0 < 10 * values.min() < values.max():
        axes.set_yscale("log")
    axes.legend()
    rows = [(own, *point) for own, points in curves.items() for point in points.tolist()]
    header = "curve", "seconds" if in_time else "step", "value"
    return Plot(name, caption, axes.figure, [header, *rows])


def event_sizes(which: str, n_nodes: np.ndarray, n_edges: np.ndarray, data: DataSettings) -> Plot:
    axes, over = panels(), data.is_oversize(n_nodes, n_edges)
    for rows, colour in ((np.flatnonzero(~over), BLUE), (np.flatnonzero(over), RED)):
        drawn = rows[evenly_spaced(len(rows), _MOST_DOTS)]
        axes.plot(n_nodes[drawn], n_edges[drawn], "o", color=colour, alpha=0.7, markersize=3)
    for key, line, style in (("max_nodes", axes.axvline, "--"), ("max_edges", axes.axhline, ":")):
        if limit := getattr(data, key):
            line(limit, color=RED, linestyle=style, label=f"data.{key} = {limit:,}")
    axes.set(xlabel="Nodes", ylabel="Edges")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=STEPS, integer=True))
    caption = f"Sizes of the {len(over):,} {which} graphs."
    if data.max_nodes or data.max_edges:
        axes.legend()
        caption += f" {over.sum()} are over the threshold, with data.oversize={data.oversize}."
    if len(over) > _MOST_DOTS:
        caption += f" About {_MOST_DOTS:,} are drawn."
    sizes = [("nodes", "edges"), *zip(n_nodes, n_edges, strict=True)]
    return Plot("event_sizes", caption, axes.figure, sizes)


def time_spent(summary: Mapping[str, Any]) -> Plot:
    axes, seconds = panels(), summary["time"]
    colours = [ORANGE if name == "compute" else GREY for name in seconds]
    bars = axes.barh(list(seconds), list(seconds.values()), color=colours)
    axes.bar_label(bars, [f" {each / sum(seconds.values()):.1%}" for each in seconds.values()])
    axes.set(xlabel="Time, mean over ranks [s]", xmargin=0.25)
    axes.yaxis.set_minor_locator(NullLocator())
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    rows = [("phase", "seconds"), *seconds.items()]
    return Plot("time", "Where the last job's time went.", axes.figure, rows)
