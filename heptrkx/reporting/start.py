"""`heptrkx report`: gather what is known of a run, draw it, and write the page."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.sources import DataSource
from heptrkx.errors import InputError
from heptrkx.inference.trained_run import Which, open_checkpoint, open_scorer
from heptrkx.loading.selection import open_sources
from heptrkx.reporting import physics_plots, run_plots
from heptrkx.reporting.headline import headline
from heptrkx.reporting.page import Page
from heptrkx.reporting.plot import NAMES, Plot
from heptrkx.runs.checkpoints import Checkpoint
from heptrkx.runs.folder import Record, RunFolder
from heptrkx.settings.loading import Overrides
from heptrkx.system.atomic import writing
from heptrkx.system.launch import detect
from heptrkx.tracking.event import Collision

Sizes = tuple[str, np.ndarray, np.ndarray]  # of which graphs; their nodes and edges


def report(
    run: str | os.PathLike[str],
    data: DataSource | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    checkpoint: Which = "latest",
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Write report.html, and a PNG of each plot, into `output` or the run's `report/` folder.

    The model is measured on `data`, or else on the run's validation events.
    """
    folder = RunFolder(run)
    record, saved = folder.record(), open_checkpoint(folder, checkpoint)
    target = Path(output).expanduser() if output else folder.path / "report"
    page = Page(folder.path.resolve().name)
    sizes, can_validate = _training_sizes(record, page)
    if data is not None or can_validate:
        measured = _measure(page, run, data, saved, overrides)
        sizes = sizes or measured
    else:
        page.note("The model was not measured: there are no validation events here. Give --data.")
    summary = folder.summary()
    page.table("Run", list(_facts(record, saved.step, summary)))
    plots: list[Plot] = [*run_plots.curves(folder.lines())]
    if sizes:
        plots.append(run_plots.event_sizes(*sizes, record.config.data))
    if summary and sum(summary["time"].values()):
        plots.append(run_plots.time_spent(summary))
    page.section("Training", plots)
    files = page.files()
    if detect().rank == 0:
        for name, content in files.items():
            with writing(target / name) as file:
                file.write(content)
        for stale in {f"{name}.png" for name in NAMES} - files.keys():  # of an earlier report
            (target / stale).unlink(missing_ok=True)
    paths = [str(target / name) for name in files]
    return {"page": paths[0], "plots": paths[1:], "notes": page.notes}


def _training_sizes(record: Record, page: Page) -> tuple[Sizes | None, bool]:
    """And whether the run's validation events are at hand."""
    try:
        sources = open_sources(record.config)
    except InputError as error:
        page.note(f"The run's own data cannot be read: {error}")
        return None, False
    with closing(sources.train), closing(sources.valid):
        events, valid = sources.train_events, sources.valid_events
        if sources.valid.fingerprint(valid) != record.data["data.valid"]:
            page.note("The run's data has changed since it was trained.")
            valid = valid[:0]
        sizes = "training", sources.train.n_nodes[events], sources.train.n_edges[events]
        return sizes, bool(len(valid))


def _measure(
    page: Page,
    run: str | os.PathLike[str],
    data: DataSource | None,
    saved: Checkpoint,
    overrides: Overrides,
) -> Sizes:
    with open_scorer(run, data, saved, overrides, labelled=True) as scorer:
        title = "On the validation events" if data is None else "On the given events"
        sizes = "measured", scorer.dataset.n_nodes, scorer.dataset.n_edges
        if scorer.classes:
            page.table(title, headline(scorer.metrics()))
            return sizes
        cut, displays = scorer.cut, list[Plot]()
        assert cut is not None

        def display(collision: Collision, logits: np.ndarray) -> None:
            if not displays and collision.position is not None and len(logits):
                displays.append(physics_plots.event_display(collision, logits, cut))

        edges, tracks = scorer.tallies(display)
    of_tracks, bins = tracks.metrics(), tracks.bins()
    page.table(title, headline(edges.metrics() | {"tracks": of_tracks}))
    page.section("Edges", [*physics_plots.of_edges(edges.histogram, cut)])
    if of_tracks and bins:
        page.matchings(of_tracks)
        page.section("Tracks", [*physics_plots.of_tracks(bins)])
        for axis, name in (("pt", "pT"), ("eta", "eta")):
            if not bins[axis]:
                page.note(f"These events have no {name}, so efficiency is not plotted against it.")
    else:
        page.note("These events have no particle ids, so tracks are not measured.")
    page.section("One event", displays)
    if not scorer.inputs.coordinates:
        page.note("The run has no data.coordinates, so there is no event display.")
    return sizes


def _facts(record: Record, step: int, summary: dict[str, Any] | None) -> Iterator[tuple[str, Any]]:
    model = record.config.model
    yield "model", model.name + ", reversible" * model.reversible
    if model.built_in:
        yield "width and depth", f"{model.hidden} and {model.steps}"
    yield (
        "training data",
        ", ".join(Path(x).name for x in record.config.data.train or ["simulated"]),
    )
    yield "weights of step", step
    if summary:
        yield "ranks", f"{summary['ranks']} ({summary['mode']}, engine {summary['engine']})"
        yield "edges a second", summary["edges_per_second"]
        yield "peak memory, MB", round(summary["peak_memory_mb"])
