"""Measuring a run for a page, and saying on what and with which cuts."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.survey import digests_of
from heptrkx.errors import InputError
from heptrkx.inference.evaluation import evaluate
from heptrkx.inference.trained_run import TrainedRun
from heptrkx.loading.run_data import RunData, open_run_data
from heptrkx.reporting.headline import targets_of
from heptrkx.settings.values import DataSource
from heptrkx.system.text import count
from heptrkx.tasks.scores import LabelledEvent
from heptrkx.tasks.task import Measurement, Visitor, make_task
from heptrkx.training.preparation import is_from_raw, with_built_graphs, with_stage_graphs

Sizes = tuple[str, np.ndarray, np.ndarray]  # of which graphs; their nodes and edges


class Measured(NamedTuple):
    data: str  # in words
    fingerprint: str  # of the validation graphs; empty for other data
    result: Measurement

    def cuts(self) -> Iterator[str]:
        """Those that the figures rest on, in sentences."""
        metrics = self.result.metrics
        if tracks := metrics.get("tracks"):
            yield f"Particles with {targets_of(tracks)}."
        yield from truth_cut(metrics.get("truth_pt_cut"))


def measure(
    run: TrainedRun,
    data: DataSource | None,
    note: Callable[[str], None],
    visit: Visitor | None = None,
) -> tuple[Measured | None, Sizes | None]:
    """On `data`, or else on the run's validation graphs. Also returns the sizes to plot."""
    with ExitStack() as stack:
        sizes, can_validate = None, False
        if own := _own_data(run, note):
            stack.enter_context(closing(own))
            sizes = "training", own.train.n_nodes[own.train_ids], own.train.n_edges[own.train_ids]
            can_validate = len(own.valid_ids) > 0
            if own.fingerprints()["data.valid"] != run.manifest.data["data.valid"]:
                note("The run's data has changed since it was trained.")
                can_validate = False
        seen: list[tuple[int, int]] = []  # each event's nodes and edges

        def record(event: LabelledEvent) -> None:
            seen.append((event.findings.graph.n_nodes, len(event.labels)))
            if visit:
                visit(event)

        if data is not None:
            if own and run.task.trained_on is None:  # the run has no record of them
                run.task.trained_on = digests_of(own.train, own.train_ids)
            result, fingerprint = evaluate(run, data, record), ""
            every = np.array([x for rank in run.predictor.team.allgather(seen) for x in rank])
            sizes = sizes or (("measured", every[:, 0], every[:, 1]) if len(every) else None)
            about = f"{count(len(every) or result.metrics['graphs'], 'event')} of {names_of(data)}"
        elif own and can_validate:
            dataset, graph_ids, settings = own.valid, own.valid_ids, run.manifest.config.data
            result = run.task.measure(run.scorer_of(dataset, graph_ids, "valid"), visit)
            source = f"of {names_of(settings.valid or settings.train)}"
            source = source if settings.valid or settings.train else "from the simulator"
            about = (
                f"{count(len(dataset.events(graph_ids)), 'event')} {source}, used for validation"
            )
            fingerprint = dataset.fingerprint(graph_ids)
        else:
            note("The model was not measured: there are no validation events here. Give --data.")
            return None, sizes
        if trained := result.metrics.get("trained_on_graphs"):
            note(f"The run was trained on {trained:,} of the graphs that it is measured on here.")
        return Measured(about, fingerprint, result), sizes


def names_of(data: DataSource | None) -> str:
    """With its folder, which often says more than `valid` does, and no more of anyone's paths."""
    if not data:
        return "simulated events"
    first, *more = [data] if isinstance(data, str | PurePath) else data  # type: ignore[misc]
    name = "/".join(part for part in PurePath(first).parts[-2:] if part not in ("/", ".."))
    return f"{name} and {len(more)} more" if more else name


def truth_cut(pt: float | None) -> list[str]:
    return [f"Truth chose the hits: pT above {pt:.2g} GeV."] if pt else []


def weights_of(run: TrainedRun) -> str:
    return f"{run.which} checkpoint, of step {run.checkpoint.step:,}"


def facts_of(run: TrainedRun) -> Iterator[tuple[str, Any]]:
    config, summary = run.manifest.config, run.folder.summary()
    model = config.model
    yield "model", f"{model.name}, reversible" if model.reversible else model.name
    if model.built_in:
        yield "width and hops", f"{model.hidden} and {model.steps}"
    yield "parameters", sum(weights.size for weights in run.checkpoint.weights.values())
    yield "trained on", "simulation" if run.folder.is_pretrained else names_of(config.data.train)
    yield "loss and optimiser", f"{config.train.loss} and {config.train.optimiser}"
    if summary:
        how = f"{summary['mode']}, engine {summary['engine']}, {summary.get('device', 'CPU')}"
        yield "ranks", f"{summary['ranks']} ({how})"
        yield "edges a second", summary["edges_per_second"]
        yield "peak memory, MB", round(summary["peak_memory_mb"])


def _own_data(run: TrainedRun, note: Callable[[str], None]) -> RunData | None:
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
        note(f"The run's own data cannot be read: {error}")
        return None
