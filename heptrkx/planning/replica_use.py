"""How well a schedule's first epoch keeps the replicas busy, and what to say of that."""

import logging
from typing import NamedTuple

import numpy as np

from heptrkx.planning.schedule import Schedule

log = logging.getLogger(__name__)


class ReplicaUse(NamedTuple):
    replicas: int
    idle: int  # in the median step
    advice: str | None  # why, and what to change
    shared_graphs: list[int]
    halo_share: float  # the edges that halos add to those graphs, at most about

    def announce(self) -> None:
        if self.shared_graphs:
            log.info(
                "the replicas share %d graph(s), in pieces whose halos add up to %.0f%% to their "
                "edges; that changes no result",
                *(len(self.shared_graphs), 100 * self.halo_share),
            )
        if self.idle:
            log.warning("%d of the %d ranks are idle: %s", self.idle, self.replicas, self.advice)


def use_of_replicas(schedule: Schedule) -> ReplicaUse:
    subgraphs, replicas = schedule.subgraphs, schedule.replicas
    if replicas == 1:
        return ReplicaUse(replicas, 0, None, [], 0.0)
    busy, shared, with_halos = [], [], 0
    for contents in map(schedule.contents, range(schedule.steps_per_epoch)):
        busy.append(len(contents.rows))
        shared += contents.rows[contents.numbers == 1].tolist()
        with_halos += int(contents.n_edges[contents.counts > 1].sum())
    halo_share = with_halos / subgraphs.n_edges[shared].sum() - 1 if shared else 0.0
    step = int(np.argsort(busy, kind="stable")[len(busy) // 2])
    idle = max(replicas - busy[step], 0)
    advice = _advice(schedule, step, busy[step]) if idle else None
    return ReplicaUse(replicas, idle, advice, list(map(subgraphs.graph_of, shared)), halo_share)


def _advice(schedule: Schedule, step: int, busy: int) -> str:
    subgraphs, replicas = schedule.subgraphs, schedule.replicas
    why = schedule.sharing.why_not_further(np.unique(schedule.contents(step).rows))
    noun = subgraphs.dataset.noun if subgraphs.samples is None else "sample"
    remedy = f"Launch {busy} rank(s)"
    if len(subgraphs.graph_ids) >= replicas:
        remedy += f", or start a new run with batching.graphs_per_step={replicas}"
    return f"a step has {len(schedule.graph_ids(step))} {noun}(s), and {why}. {remedy}."
