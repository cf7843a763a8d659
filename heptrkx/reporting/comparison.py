"""Several runs on one page: how they differ, how well each does, and their curves overlaid."""

import functools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from heptrkx.errors import InputError, about
from heptrkx.inference.trained_run import TrainedRun
from heptrkx.reporting import run_plots, score_plots, track_plots
from heptrkx.reporting.definitions import definitions
from heptrkx.reporting.intervals import REMARK, Figure, figures_with_intervals
from heptrkx.reporting.measuring import Measured, measure, names_of, truth_cut, weights_of
from heptrkx.reporting.page import Page
from heptrkx.reporting.plot import COLOURS, as_csv, style
from heptrkx.reporting.start import EVERY_PLOT
from heptrkx.settings.loading import flatten
from heptrkx.settings.values import DataSource, PathLike

_NOT_COMPARED = ("output.", "data.train", "data.valid")  # data is compared by its content
_COSTS = {
    "seconds": ("time in training", "{:,.1f} s"),
    "steps": ("steps", "{:,}"),
    "ranks": ("ranks", "{:,}"),
    "peak_memory_mb": ("peak memory of a process", "{:,.0f} MB"),
    "parameters": ("parameters", "{:,}"),
}


def checked(runs: Sequence[PathLike]) -> Sequence[PathLike]:
    runs = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not 2 <= len(runs) <= len(COLOURS):
        raise InputError(f"compare takes 2 to {len(COLOURS)} runs, and was given {len(runs)}")
    return runs


def compare(trained: Sequence[TrainedRun], data: DataSource | None, target: Path) -> dict[str, Any]:
    runs, page = dict(zip(_short_names(trained), trained, strict=True)), Page("heptrkx comparison")
    if (target / "report.html").exists():
        raise InputError(
            f"{target}: holds a report, whose plots these would replace; choose another"
        )
    if len({run.config.model.task for run in trained}) > 1:
        tasks = ", ".join(f"{name} has {run.config.model.task}" for name, run in runs.items())
        raise InputError(f"the runs must share their model.task, but {tasks}")
    measured = {}
    for name, run in runs.items():
        with about(run.folder.name):
            if found := measure(run, data, functools.partial(_note, page, name))[0]:
                measured[name] = found
    _warn_of_unlike(page, runs, measured, data is not None)
    figures = {name: figures_with_intervals(each.result) for name, each in measured.items()}
    differing = _differing_settings(runs)
    _add_tables(page, runs, measured, figures, differing)
    histories = {name: run_plots.History.of(run.folder) for name, run in runs.items()}
    costs = {name: _costs(runs[name], history) for name, history in histories.items()}
    _add_costs(page, costs)
    with style():
        _add_plots(page, runs, measured, histories)
    written = page.write(target / "compare.html", EVERY_PLOT)
    return written | {"runs": list(runs), "settings": differing, "metrics": figures, "costs": costs}


def _note(page: Page, name: str, text: str) -> None:
    page.note(f"{name}: {text}")


def _short_names(runs: Sequence[TrainedRun]) -> list[str]:
    """As many of the last parts of their paths as tell them apart."""
    paths = [run.folder.path.resolve().parts for run in runs]
    for length in range(1, max(map(len, paths)) + 1):
        if len(set(names := ["/".join(parts[-length:]) for parts in paths])) == len(runs):
            return names
    raise InputError(f"{max(names, key=names.count)}: is named twice")


def _differing_settings(runs: Mapping[str, TrainedRun]) -> dict[str, list[Any]]:
    each = [flatten(run.manifest.config.model_dump()) for run in runs.values()]
    keys = dict.fromkeys(key for own in each for key in own if not key.startswith(_NOT_COMPARED))
    values = {key: [own.get(key) for own in each] for key in keys}
    differing = {key: own for key, own in values.items() if any(x != own[0] for x in own)}
    for key in ("train", "valid"):
        manifests = [run.manifest for run in runs.values()]
        if len({manifest.data[f"data.{key}"] for manifest in manifests}) > 1:
            differing[f"data.{key}"] = [
                f"{names_of(getattr(x.config.data, key) or x.config.data.train)} "
                f"({x.data[f'data.{key}'][:8]})"
                for x in manifests
            ]
    return differing


def _warn_of_unlike(
    page: Page, runs: Mapping[str, TrainedRun], measured: Mapping[str, Measured], given: bool
) -> None:
    if not given and len({each.fingerprint for each in measured.values()}) > 1:
        page.note("Each run is measured on other events, its own. For one set of them: --data DATA")
    rules = {(*each.cuts(), *definitions(each.result.metrics, False)) for each in measured.values()}
    if len(rules) > 1:
        page.note("The runs' figures rest on other cuts or definitions, so they are not alike.")
    weights = {"loss", "focal_gamma", "true_edge_weight", "fake_edge_weight", "low_pt"}
    if len({str(run.config.train.model_dump(include=weights)) for run in runs.values()}) > 1:
        page.note("The runs define their losses differently, so compare their other figures.")


def _add_tables(
    page: Page,
    runs: Mapping[str, TrainedRun],
    measured: Mapping[str, Measured],
    figures: Mapping[str, Mapping[str, Figure]],
    differing: Mapping[str, Sequence[Any]],
) -> None:
    header = ("", *runs)
    rows: list[Any] = [(key, *map(_setting, values)) for key, values in differing.items()]
    page.table(
        "Settings that differ", rows, header if rows else (), True, "" if rows else "None do."
    )
    metrics = dict.fromkeys(metric for own in figures.values() for metric in own)
    rows = [(x, *(_shown(figures.get(name, {}).get(x)) for name in runs)) for x in metrics]
    rows.append(("weights", *map(weights_of, runs.values())))
    page.table("Results", rows, header, wide=True, remark=REMARK)
    rows = [(name, key, *figure) for name, own in figures.items() for key, figure in own.items()]
    page.attach({"metrics.csv": as_csv([("run", "metric", "value", "lower", "upper"), *rows])})
    if measured:
        shown: dict[str, list[str]] = {}
        for name, each in measured.items():
            shown.setdefault(" ".join([f"{each.data}.", *each.cuts()]), []).append(name)
        page.table("What is shown", [(", ".join(names), text) for text, names in shown.items()])
        first, on_nodes = next(iter(measured.values())), next(iter(runs.values())).task.on_nodes
        page.table("Definitions", definitions(first.result.metrics, on_nodes))


def _costs(run: TrainedRun, history: run_plots.History) -> dict[str, Any]:
    summary = run.folder.summary() or {}
    seconds = float(history.times[-1, 1]) if len(history.times) else None
    return {key: (summary | {"seconds": seconds}).get(key) for key in _COSTS}


def _add_costs(page: Page, costs: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [
        (
            label,
            *("not recorded" if x[key] is None else form.format(x[key]) for x in costs.values()),
        )
        for key, (label, form) in _COSTS.items()
    ]
    remark = "The time is the network's, over all jobs. The ranks and memory are the last job's."
    page.table("Costs", rows, ("", *costs), wide=True, remark=remark)


def _add_plots(
    page: Page,
    runs: Mapping[str, TrainedRun],
    measured: Mapping[str, Measured],
    histories: Mapping[str, run_plots.History],
) -> None:
    results = {name: each.result for name, each in measured.items()}
    sources = {each.data for each in measured.values()}
    source = f"Data: {sources.pop()}." if len(sources) == 1 else "On each run's validation events."
    own_cuts = {name: " ".join(each.cuts()) for name, each in measured.items()}
    cuts = list(set(own_cuts.values()))
    if len(cuts) > 1:
        cuts = [f"{name}: {own}" for name, own in own_cuts.items()]
    tracked = {name: x for name, x in results.items() if x.details.get("track_bins")}
    if len(tracked) > 1:
        plots = [*track_plots.rates({name: x.details["track_bins"] for name, x in tracked.items()})]
        plots += track_plots.stages({k: x.metrics["tracks"]["stages"] for k, x in tracked.items()})
        page.section("Tracks", plots, [source, *cuts])
    on_nodes = next(iter(runs.values())).task.on_nodes
    histograms = {name: x.histogram for name, x in results.items() if x.histogram}
    by_truth = [text for x in results.values() for text in truth_cut(x.metrics.get("truth_pt_cut"))]
    label = [source, *dict.fromkeys(by_truth)]
    page.section("Nodes" if on_nodes else "Edges", score_plots.roc(histograms, on_nodes), label)
    trained_on = dict.fromkeys(
        names_of(run.manifest.config.data.train)
        for run in runs.values()
        if not run.folder.is_pretrained
    )
    label = [f"Training on {'; '.join(trained_on)}.", *label[1:]]
    page.section("Training", run_plots.of_several(histories), label)


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _shown(figure: Figure | None) -> str:
    if not figure:
        return "undefined"
    if len(figure) == 1:
        return f"{figure[0]:.5g}"
    value, lower, upper = figure
    digits = 4 if upper - lower > 2e-4 else 6
    return f"{value:.{digits}f} ({lower:.{digits}f} to {upper:.{digits}f})"
