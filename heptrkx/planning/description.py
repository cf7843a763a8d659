"""`heptrkx plan`: what training would do, worked out without TensorFlow."""

import dataclasses
from typing import Any

import numpy as np

from heptrkx.errors import InputError
from heptrkx.loading.placement import check_room, held_bytes
from heptrkx.loading.selection import select
from heptrkx.planning.execution import expected_engine
from heptrkx.planning.footprint import Footprint
from heptrkx.planning.plan import epoch_sizes, make_schedule, predicted_peak
from heptrkx.settings.loading import ConfigSource, Overrides, load_config, with_model_defaults
from heptrkx.settings.sections import Config
from heptrkx.system.machine import memory_limit


def plan(
    config: ConfigSource = None, ranks: int = 1, overrides: Overrides = (), local_ranks: int = 1
) -> dict[str, Any]:
    """Describe the first epoch on `ranks` replicas, of which `local_ranks` share a host like this.

    Shapes and padding are those of the XLA engine, unless another is named: under `auto` the
    machine that trains decides, and it may not be this one.
    """
    for name, count in (("ranks", ranks), ("local ranks", local_ranks)):
        if count < 1:
            raise InputError(f"{name} is {count}, but must be at least 1")
    settings: Config = with_model_defaults(load_config(config, overrides))
    selection = select(settings)
    engine = expected_engine(settings, accelerator=settings.distributed.mode == "tpu")[0]
    budget = settings.runtime.memory_budget or memory_limit() // local_ranks
    footprint = Footprint.of(settings, selection.inputs, engine)
    held = held_bytes(settings, selection.datasets, ranks, local_ranks)
    check_room(settings, held, budget - footprint.peak(0, 0, "keep"))
    footprint = dataclasses.replace(footprint, held=held)
    work = selection.train
    schedule = make_schedule(settings, work, ranks, footprint, budget)

    busiest = 0
    for step in range(schedule.steps_per_epoch):
        items, owners = schedule.assignment(step)
        busiest += np.bincount(owners, work.n_edges[items]).max()
    real = int(work.n_edges.sum())
    ladder = schedule.ladder if settings.runtime.engine in ("auto", "xla") else []
    slots = real
    if ladder:
        (n_nodes, n_edges), (nodes, edges) = epoch_sizes(schedule), np.transpose(ladder)
        rung = np.maximum(np.searchsorted(nodes, n_nodes + 1), np.searchsorted(edges, n_edges))
        slots = int(edges[rung].sum())
    peak, modes = predicted_peak(schedule)
    return {
        "graphs": len(selection.kept),
        "samples": 0 if work.seeds is None else len(work.seeds),
        "dropped": len(selection.dropped),
        "dropped_edge_share": selection.dropped_edge_share,
        "split": len({work.event_of(item) for item in work.sectors}),
        "pieces": len(work.sectors),
        "valid_graphs": len(selection.valid_events),
        "ranks": ranks,
        "graphs_per_step": schedule.graphs_per_step,
        "steps_per_epoch": schedule.steps_per_epoch,
        "steps": schedule.total_steps,
        "shapes": len(ladder),
        "ladder": [shape._asdict() for shape in ladder],
        "padding_waste": 1 - real / slots if slots else 0.0,
        "balance": float(real / (ranks * busiest)) if busiest else 1.0,
        "engine": engine,
        "activations": modes,
        "peak_memory_mb": peak / 1e6,
        "store_mb": held / 1e6,
        "memory_budget_mb": budget / 1e6,
    }
