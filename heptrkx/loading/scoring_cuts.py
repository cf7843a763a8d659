"""How to score events within the memory budget. No event is ever left out."""

import logging
import math

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.errors import InputError
from heptrkx.loading.seeds import with_samples
from heptrkx.loading.splitting import Splitter
from heptrkx.planning.footprint import SCORING, Footprint
from heptrkx.planning.memory import MemoryPlan
from heptrkx.planning.subgraphs import Task, Work
from heptrkx.settings.sections import Config

log = logging.getLogger(__name__)


class ScoringPlan:
    def __init__(self, config: Config, footprint: Footprint, budget: int) -> None:
        self._config, self._footprint = config, footprint
        self._memory = MemoryPlan(config, footprint, budget)

    @property
    def activations(self) -> str:
        """The mode whose forward pass needs least memory. On a CPU it is also the fastest."""
        model = self._config.model
        if model.convolves:
            return "keep"
        return "invert" if model.reversible else "recompute" if model.built_in else "keep"

    def work(self, dataset: Dataset, events: np.ndarray, task: Task) -> Work:
        """Events stay whole if they fit. Others are sampled if training samples, or else split:
        exactly, if that can be done."""
        coordinates, of_nodes = self._footprint.inputs.coordinates, task.nodes is not None
        per_node, per_edge = self._footprint.rates(SCORING)
        needs = per_node * dataset.n_nodes[events] + per_edge * dataset.n_edges[events]
        large = events[self._footprint.peak(0, 0, SCORING) + needs > self._memory.budget]
        whole = Work.of(dataset, events, {}, coordinates, 0, task)
        if not len(large):
            return whole
        if self._config.sampling.fanout:
            log.warning(
                "%d graph(s) are too large to score whole in runtime.memory_budget, so they are "
                "scored on samples with sampling.fanout=%s",
                *(len(large), self._config.sampling.fanout),
            )
            return with_samples(self._config, whole, np.isin(events, large), apart=False)
        reach, halo = self._config.model.reach, self._config.data.halo
        problem = "data.halo is not set"
        for hops in dict.fromkeys(hops for hops in (reach, halo) if hops is not None):
            try:
                splits = {
                    event: Splitter(dataset.read(event, ()), coordinates, hops, of_nodes).divide(
                        *self._limits(dataset, event)
                    )
                    for event in large.tolist()
                }
            except InputError as error:
                problem = str(error)
                continue
            effect = "which changes no score" if hops == reach else "as in training"
            log.info(
                "%d events are too large to score whole, so they are split with a halo of %d, %s",
                *(len(large), hops, effect),
            )
            return Work.of(dataset, events, splits, coordinates, hops, task)
        needed = self._footprint.peak(0, 0, SCORING) + needs.max()
        raise InputError(
            f"{dataset.label}: scoring event {dataset.names[events[needs.argmax()]]} whole needs "
            f"runtime.memory_budget={math.ceil(needed / 1e6)}MB, where it is "
            f"{self._memory.budget / 1e6:.0f} MB, and splitting fails: {problem}"
        )

    def _limits(self, dataset: Dataset, event: int) -> tuple[float, float]:
        nodes, edges = int(dataset.n_nodes[event]), int(dataset.n_edges[event])
        share = self._memory.share_that_fits(nodes, edges, SCORING)
        if share <= 0:
            raise InputError("the budget leaves no room for a piece")
        return share * nodes, share * edges
