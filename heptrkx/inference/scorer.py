"""Scoring whole events of any size, shared among ranks: for validation and for evaluation."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.errors import InputError
from heptrkx.inference.batch_function import Steps
from heptrkx.inference.runtime import Runtime
from heptrkx.loading.batch import Batch, Layout, Part
from heptrkx.loading.loader import as_part, assemble_round, prefetched
from heptrkx.loading.reader import Item, ItemReader
from heptrkx.loading.scoring_cuts import ScoringPlan
from heptrkx.planning import steps
from heptrkx.planning.ladder import fit_ladder
from heptrkx.planning.subgraphs import Task
from heptrkx.settings.sections import Config
from heptrkx.tasks.edge_metrics import EdgeTally
from heptrkx.tasks.node_metrics import NodeTally
from heptrkx.tracking.event import Collision, collisions
from heptrkx.tracking.metrics import TrackTally

_SHAPES = 2  # scoring is a small share of a run, and not worth more compiles


class Scored(NamedTuple):
    event: int
    logits: np.ndarray  # [E] in stored order, or [N, classes]
    loss: float  # weighted sum
    weight: float


class Scorer:
    """`cut` is the score that tracks are built at. None fits it on these events."""

    def __init__(
        self,
        config: Config,
        runtime: Runtime,
        dataset: Dataset,
        events: np.ndarray,
        task: Task,
        cut: float | None,
    ) -> None:
        self.config, self.backend, self.dataset = config, runtime.backend, dataset
        self.inputs, self.cut = runtime.inputs, cut
        self._plan = ScoringPlan(config, runtime.footprint, runtime.budget)
        self._work = work = self.backend.together(lambda: self._plan.work(dataset, events, task))
        self._layout = Layout.of(runtime.inputs, config.model, graphs=1)
        self.classes = runtime.inputs.classes
        self._steps = Steps(runtime, self._layout)
        self._ladder = []
        if runtime.execution.padded and len(work.n_edges):
            most = 1 if config.batching.mode == "pad" else _SHAPES
            self._ladder = fit_ladder(work.n_nodes, work.n_edges, most)
        # Tracks cross sectors, so one rank scores all those of a collision.
        groups = collisions(dataset, events)
        sizes = np.array([dataset.n_edges[events[group]].sum() for group in groups], np.int64)
        mine = steps.assign(sizes, self.backend.size) == self.backend.rank
        self._groups = list(itertools.compress(groups, mine))
        self._mine = np.fromiter(itertools.chain(*self._groups), int)

    def __len__(self) -> int:
        return len(self._work.events)

    @property
    def share(self) -> int:
        """How many collisions this rank scores."""
        return len(self._groups)

    def metrics(self) -> dict[str, Any]:
        """Over the events of all ranks, which call this together."""
        if self.classes:
            return self._node_metrics()
        edges, tracks = self.tallies()
        return edges.metrics() | {"tracks": tracks.metrics()}

    def tallies(
        self, visit: Callable[[Collision, np.ndarray], None] = lambda *_: None
    ) -> tuple[EdgeTally, TrackTally]:
        """Likewise. `visit` is shown each of this rank's collisions, with its logits."""
        edges, tracks = EdgeTally(), TrackTally(self.config.tracks, self.cut)

        def count() -> None:
            for collision, graphs in self.collisions():
                for event, logits, loss, weight in graphs:
                    edges.add(logits, self.dataset.rows("edges/labels", event), loss, weight)
                logits = np.concatenate([graph.logits for graph in graphs])
                tracks.add(collision, logits)
                visit(collision, logits)

        self.backend.together(count)
        of_edges, of_tracks = zip(*self.backend.allgather((edges, tracks)), strict=True)
        return EdgeTally.merged(of_edges), TrackTally.merged(of_tracks)

    def collisions(self) -> Iterator[tuple[Collision, list[Scored]]]:
        """This rank's, each with its graph or sectors."""
        with closing(self.scores()) as scores:
            for group in self._groups:
                graphs = list(itertools.islice(scores, len(group)))
                events = [graph.event for graph in graphs]
                yield Collision(self.dataset, events, self.inputs.coordinates), graphs

    def _node_metrics(self) -> dict[str, Any]:
        """Nothing needs stitching, so the ranks share even one graph's pieces."""
        tally, owners = NodeTally(), steps.assign(self._work.n_edges, self.backend.size)

        def count() -> None:
            for item, part, logits, loss in self._pieces(
                np.flatnonzero(owners == self.backend.rank)
            ):
                classes = part.labels[item.owned]
                if classes.max(initial=0) >= self.classes:
                    raise InputError(
                        f"{self.dataset.names[item.event]}: has a node of class {classes.max()}, "
                        f"but the model knows {self.classes} classes"
                    )
                tally.add(logits[item.owned], classes, loss, float(part.weights.sum()))

        self.backend.together(count)
        sizes = {"graphs": len(self), "edges": int(self.dataset.n_edges[self._work.events].sum())}
        return sizes | NodeTally.merged(self.backend.allgather(tally)).metrics()

    def scores(self) -> Generator[Scored, None, None]:
        """This rank's events, with the pieces of a split one stitched together."""
        work = self._work
        pieces = self._pieces(work.items(self._mine))
        with closing(pieces):
            for at in self._mine.tolist():
                event, loss, weight = int(work.events[at]), 0.0, 0.0
                nodes, edges = self.dataset.n_nodes[event], self.dataset.n_edges[event]
                logits = np.zeros((nodes, self.classes) if self.classes else edges, np.float32)
                count = work.starts[at + 1] - work.starts[at]
                for item, part, scores, part_loss in itertools.islice(pieces, count):
                    rows = item.node_rows if self.classes else item.edge_rows
                    if rows is None:
                        logits[:] = scores
                    else:
                        logits[rows[item.owned]] = scores[item.owned]
                    loss, weight = loss + part_loss, weight + float(part.weights.sum())
                yield Scored(event, logits, loss, weight)

    def _pieces(
        self, mine: np.ndarray
    ) -> Generator[tuple[Item, Part, np.ndarray, float], None, None]:
        with closing(prefetched(self._rounds(mine.tolist()))) as rounds:
            for items, parts, batches in rounds:
                results = self._steps.logits(batches, self._plan.activations)
                for item, part, (logits, loss) in zip(items, parts, results, strict=False):
                    yield item, part, logits.numpy()[: len(part.labels)], float(loss)

    def _rounds(self, mine: list[int]) -> Iterator[tuple[list[Item], list[Part], list[Batch]]]:
        read, replicas = ItemReader(self.config, self._work), self.backend.local_replicas
        for start in range(0, len(mine), replicas):
            items = [read(item) for item in mine[start : start + replicas]]
            parts = [as_part(item, self.config) for item in items]
            shares = [[part] for part in parts] + [[]] * (replicas - len(parts))
            yield items, parts, assemble_round(shares, self._layout, self._ladder)[0]
