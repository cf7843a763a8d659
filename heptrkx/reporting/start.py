"""The report: gather what is known of a run, draw it, and write the page."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.errors import InputError
from heptrkx.inference.trained_run import TrainedRun
from heptrkx.loading.run_data import RunData, open_run_data
from heptrkx.reporting import physics_plots, run_plots
from heptrkx.reporting.headline import headline, targets_of
from heptrkx.reporting.page import Page
from heptrkx.reporting.plot import NAMES, Plot
from heptrkx.runs.manifest import Manifest
from heptrkx.runs.metrics_log import read_metrics
from heptrkx.settings.values import DataSource
from heptrkx.system.atomic import writing
from heptrkx.system.launch import detect
from heptrkx.tasks.scores import Scores
from heptrkx.tasks.task import make_task
from heptrkx.tracking.event import Event
from heptrkx.training.preparation import is_from_raw, with_built_graphs, with_stage_graphs

Sizes = tuple[str, np.ndarray, np.ndarray]  # of which graphs; their nodes and edges


def report(run: TrainedRun, data: DataSource | None, target: Path) -> dict[str, Any]:
    page, step = Page(run.folder.path.resolve().name), run.checkpoint.step
    sizes, summary = _measure_on_data(page, run, data), run.folder.summary()
    page.table("Run", list(_facts(run.manifest, step, summary)))
    logged = [] if run.folder.is_pretrained else read_metrics(run.folder.metrics)
    plots: list[Plot] = [*run_plots.curves(logged)]
    if sizes:
        plots.append(run_plots.event_sizes(*sizes, run.manifest.config.data))
    if summary and sum(summary["time"].values()):
        plots.append(run_plots.time_spent(summary))
    profile = run.manifest.contract.profile
    page.section("Training", plots, _chosen_by(profile.truth_pt_cut if profile else None))
    files = page.files()
    if detect().rank == 0:
        for name, content in files.items():
            with writing(target / name) as file:
                file.write(content)
        for stale in {f"{name}.png" for name in NAMES} - files.keys():  # of an earlier report
            (target / stale).unlink(missing_ok=True)
    paths = [str(target / name) for name in files]
    return {"page": paths[0], "plots": paths[1:], "notes": page.notes}


def _measure_on_data(page: Page, run: TrainedRun, data: DataSource | None) -> Sizes | None:
    """On `data`, or else on the run's validation graphs. Returns the sizes to plot."""
    with ExitStack() as stack:
        sizes, can_validate = None, False
        if own := _own_data(page, run):
            stack.enter_context(closing(own))
            sizes = "training", own.train.n_nodes[own.train_ids], own.train.n_edges[own.train_ids]
            can_validate = len(own.valid_ids) > 0
            if own.fingerprints()["data.valid"] != run.manifest.data["data.valid"]:
                page.note("The run's data has changed since it was trained.")
                can_validate = False
        if data is not None:
            scorer = stack.enter_context(run.scoring(data, "test"))
            _measure(page, "On the given events", run, scorer)
            return sizes or ("measured", scorer.dataset.n_nodes, scorer.dataset.n_edges)
        if own and can_validate:
            scorer = run.scorer_of(own.valid, own.valid_ids, "valid")
            _measure(page, "On the validation events", run, scorer)
        else:
            page.note(
                "The model was not measured: there are no validation events here. Give --data."
            )
        return sizes


def _own_data(page: Page, run: TrainedRun) -> RunData | None:
    config = run.manifest.config
    if run.folder.is_pretrained:
        return None
    try:
        if run.folder.construction.exists():
            config = with_stage_graphs(config, run.folder)
        elif is_from_raw(config):
            config = with_built_graphs(config)
        return open_run_data(config.data, config.simulation, config.train.seed, make_task(config))
    except InputError as error:
        page.note(f"The run's own data cannot be read: {error}")
        return None


def _measure(page: Page, title: str, run: TrainedRun, scores: Scores) -> None:
    cut, displays = run.task.score_cut, list[Plot]()
    assert cut is not None

    def display(event: Event, logits: np.ndarray) -> None:
        if not displays and event.position is not None and len(logits):
            displays.append(physics_plots.event_display(event, logits, cut))

    metrics, details, edge_logits = run.task.measure(scores, display)
    page.table(title, headline(metrics))
    notice = _chosen_by(metrics.get("truth_pt_cut"))
    if edge_logits:
        page.section("Edges", [*physics_plots.of_edges(edge_logits, cut)], notice)
    if not run.task.spec.makes_tracks:
        return
    of_tracks, bins = metrics["tracks"], details["track_bins"]
    if of_tracks and bins:
        page.matchings(of_tracks)
        targets = f"Particles with {targets_of(of_tracks)}. {notice}".strip()
        page.section("Tracks", [*physics_plots.of_tracks(bins)], targets)
        for axis, name in (("pt", "pT"), ("eta", "eta")):
            if not bins[axis]:
                page.note(f"These events have no {name}, so efficiency is not plotted against it.")
    else:
        page.note("These events have no particle ids, so tracks are not measured.")
    page.section("One event", displays, notice)
    if not run.signature.coordinates:
        page.note("The run has no data.coordinates, so there is no event display.")


def _chosen_by(truth_pt_cut: float | None) -> str:
    return f"Truth chose the hits: pT above {truth_pt_cut:.2g} GeV." if truth_pt_cut else ""


def _facts(
    manifest: Manifest, step: int, summary: dict[str, Any] | None
) -> Iterator[tuple[str, Any]]:
    model = manifest.config.model
    yield "model", f"{model.name}, reversible" if model.reversible else model.name
    if model.built_in:
        yield "width and hops", f"{model.hidden} and {model.steps}"
    yield (
        "training data",
        ", ".join(Path(x).name for x in manifest.config.data.train or ["simulated"]),
    )
    yield "weights of step", step
    if summary:
        yield "ranks", f"{summary['ranks']} ({summary['mode']}, engine {summary['engine']})"
        yield "edges a second", summary["edges_per_second"]
        yield "peak memory, MB", round(summary["peak_memory_mb"])
