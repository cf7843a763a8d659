"""Scoring whole events of any size, shared among ranks: for validation and for evaluation."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from heptrkx.batching import steps
from heptrkx.batching.batch import Batch, Layout, Part
from heptrkx.batching.ladder import fit_ladder
from heptrkx.batching.loader import Item, ItemReader, as_part, assemble_round, prefetched
from heptrkx.batching.scoring_plan import ScoringPlan
from heptrkx.config import Config
from heptrkx.data.dataset import Dataset
from heptrkx.evaluation.edge_metrics import EdgeTally
from heptrkx.training.runtime import Runtime
from heptrkx.training.step import Steps

_SHAPES = 2  # scoring is a small share of a run, and not worth more compiles


class Scored(NamedTuple):
    event: int
    logits: np.ndarray  # [E] in stored order
    loss: float  # weighted sum
    weight: float


class Scorer:
    def __init__(
        self, config: Config, runtime: Runtime, dataset: Dataset, events: np.ndarray
    ) -> None:
        self._config, self.backend, self.dataset = config, runtime.backend, dataset
        self._plan = ScoringPlan(config, runtime.footprint, runtime.budget)
        self._work = work = self.backend.together(lambda: self._plan.work(dataset, events))
        self._layout = Layout(*runtime.inputs[:2], graphs=1)
        self._steps = Steps(runtime, self._layout)
        self._ladder = []
        if runtime.execution.padded and len(events):
            most = 1 if config.batching.mode == "pad" else _SHAPES
            self._ladder = fit_ladder(work.n_nodes, work.n_edges, most)
        owners = steps.assign(dataset.n_edges[events], self.backend.size)
        self._mine = np.flatnonzero(owners == self.backend.rank)

    def __len__(self) -> int:
        return len(self._work.events)

    @property
    def share(self) -> int:
        """How many of the events this rank scores."""
        return len(self._mine)

    def metrics(self) -> dict[str, Any]:
        """Over the events of all ranks, which call this together."""
        tally = EdgeTally()

        def count() -> None:
            for event, logits, loss, weight in self.scores():
                tally.add(logits, self.dataset.rows("edges/labels", event), loss, weight)

        self.backend.together(count)
        return EdgeTally.merged(self.backend.allgather(tally)).metrics()

    def scores(self) -> Iterator[Scored]:
        """This rank's events, in order, with the pieces of a split one stitched together."""
        for event, pieces in itertools.groupby(self._pieces(), lambda piece: piece[0].event):
            logits, loss, weight = np.empty(self.dataset.n_edges[event], np.float32), 0.0, 0.0
            for item, part, scores, part_loss in pieces:
                if item.edge_rows is None:
                    logits[:] = scores
                else:
                    logits[item.edge_rows[item.owned]] = scores[item.owned]
                loss, weight = loss + part_loss, weight + float(part.weights.sum())
            yield Scored(event, logits, loss, weight)

    def _pieces(self) -> Iterator[tuple[Item, Part, np.ndarray, float]]:
        with closing(prefetched(self._rounds())) as rounds:
            for items, parts, batches in rounds:
                results = self._steps.logits(batches, self._plan.activations)
                for item, part, (logits, loss) in zip(items, parts, results, strict=False):
                    yield item, part, logits.numpy()[: item.graph.n_edges], float(loss)

    def _rounds(self) -> Iterator[tuple[list[Item], list[Part], list[Batch]]]:
        read, replicas = ItemReader(self._work), self.backend.local_replicas
        mine = self._work.items(self._mine).tolist()
        for start in range(0, len(mine), replicas):
            items = [read(item) for item in mine[start : start + replicas]]
            parts = [as_part(item, self._config) for item in items]
            shares = [[part] for part in parts] + [[]] * (replicas - len(parts))
            yield items, parts, assemble_round(shares, self._layout, self._ladder)[0]
