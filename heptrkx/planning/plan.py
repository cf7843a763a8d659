"""From settings and data to a schedule that fits in memory: what `train` and `plan` both do."""

import numpy as np

from heptrkx.planning.footprint import Footprint
from heptrkx.planning.memory import MemoryPlan
from heptrkx.planning.schedule import Schedule
from heptrkx.planning.subgraphs import Work
from heptrkx.settings.sections import Config


def make_schedule(
    config: Config, work: Work, replicas: int, footprint: Footprint, budget: int
) -> Schedule:
    memory = MemoryPlan(config, footprint, budget)
    item = memory.largest(work.n_nodes, work.n_edges)
    what = "a piece of event" if item in work.sectors else "event"
    what = "a sample of event" if work.is_sample(item) else what
    memory.check(int(work.n_nodes[item]), int(work.n_edges[item]), f"{what} {work.name_of(item)}")
    schedule = Schedule(config, work, replicas, memory)
    if footprint.engine == "xla":
        memory.check(*schedule.ladder[-1], "the largest padded shape")
    return schedule


def epoch_sizes(schedule: Schedule) -> np.ndarray:
    """[2, batches]: the nodes and edges of every batch of the first epoch, before padding."""
    return np.hstack([schedule.batch_sizes(step) for step in range(schedule.steps_per_epoch)])


def predicted_peak(schedule: Schedule) -> tuple[int, list[str]]:
    """The most bytes that any batch needs, and the activation modes that batches will use."""
    memory = schedule.memory
    padded = memory.footprint.engine == "xla"
    n_nodes, n_edges = np.transpose(schedule.ladder) if padded else epoch_sizes(schedule)
    peaks, modes, left = [], [], np.ones(len(n_edges), bool)
    for mode in memory.modes:
        per_node, per_edge = memory.footprint.rates(mode)
        needs = memory.footprint.peak(0, 0, mode) + per_node * n_nodes + per_edge * n_edges
        taken = left & ((needs <= memory.budget) | (mode == memory.modes[-1]))
        if taken.any():
            peaks.append(int(needs[taken].max()))
            modes.append(mode)
        left &= ~taken
    work = schedule.work
    cut = [work.event_of(item) for item in work.sectors]
    whole = work.dataset.n_nodes[cut].max(initial=0), work.dataset.n_edges[cut].max(initial=0)
    return max(peaks) + memory.footprint.while_splitting(*map(int, whole)), modes
