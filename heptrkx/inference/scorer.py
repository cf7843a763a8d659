"""Scoring graphs of any size, shared among the ranks: for validation and for trained runs."""

import functools
import itertools
import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.stored_event import StoredEvent, hit_id_problem
from heptrkx.errors import InputError
from heptrkx.event.graph import unchecked_graph
from heptrkx.inference.overlap import two_at_a_time
from heptrkx.inference.predictor import Predictor
from heptrkx.large_graphs.read_ahead import read_in_order
from heptrkx.loading.batch import Batch, Layout, assemble_for_replicas
from heptrkx.loading.loader import prefetched
from heptrkx.loading.placement import on_disk, placements_of
from heptrkx.loading.reader import SubgraphReader
from heptrkx.loading.scoring_cuts import cut_for_scoring
from heptrkx.loading.subgraph import Loading, Subgraph
from heptrkx.planning import steps
from heptrkx.planning.footprint import Samples
from heptrkx.planning.ladder import fit_ladder
from heptrkx.planning.read_ahead import ReadAhead, plan_read_ahead
from heptrkx.planning.subgraphs import Subgraphs
from heptrkx.settings.data import DataSettings
from heptrkx.specs.memory import SCORING
from heptrkx.system.scratch import scratch_zeros
from heptrkx.system.team import Team
from heptrkx.tasks.scores import ScoredEvent, ScoredGraph, ScoredSubgraph

log = logging.getLogger(__name__)

_LEAST_FOR_TWO = 4  # graphs; with fewer, one would be alone on half of the threads for long
_SHAPES = 2  # scoring is a small part of a run, and not worth more compiles


class Scorer:
    """The `Scores` that a task measures. Every rank makes one together."""

    def __init__(
        self,
        predictor: Predictor,
        loading: Loading,
        dataset: Dataset,
        graph_ids: np.ndarray,
        one_shape: bool,
        taken: int = 0,
    ) -> None:
        """`taken` is the bytes of this process that training keeps meanwhile."""
        self._memory, self._replicas = predictor.memory, predictor.local_replicas
        self._loading, self.dataset = loading, dataset
        self.team: Team = predictor.team
        self.split, self._warned = loading.split, False
        self._taken = max(taken, self._memory.footprint.fixed(SCORING))
        self._layered = predictor.by_layers(loading, dataset, graph_ids)
        self._layered_ids = self._layered.graph_ids if self._layered else []

        def cut() -> Subgraphs:
            if self._layered:
                return Subgraphs.of(dataset, graph_ids, {}, halo=0)
            return cut_for_scoring(loading, self._memory, dataset, graph_ids)

        self._table = table = self.team.together(cut)
        self._layout = Layout.of(loading.signature, loading.model.spec, graphs=1)
        # The loss of edges is taken on the host, so that it has the same bits with any predictor.
        on_nodes, measures = loading.task.on_nodes, bool(self.split)
        self._losses = predictor.losses if measures and not on_nodes else None
        self._network = self.team.together(
            lambda: predictor.scorer(self._layout, bool(self._losses), measures and on_nodes)
        )
        if self._losses:  # a user's own may be missing on any rank
            self.team.together(lambda: predictor.losses(np.zeros((1, 1), "f4"), np.zeros(1, "f4")))
        two = self._memory.footprint.peak(2 * table.n_nodes, 2 * table.n_edges, SCORING)
        self._has_room_for_two = predictor.can_score_two and (two <= self._memory.budget).all()
        self._shapes = []
        padded = ~self._are_layered(np.arange(len(table.n_edges)))
        if self._memory.footprint.engine.static_shapes and padded.any():
            most = 1 if one_shape else _SHAPES
            self._shapes = fit_ladder(table.n_nodes[padded], table.n_edges[padded], most)
        # Tracks cross sectors, so one rank scores all those of an event.
        events = dataset.events(graph_ids)
        sizes = np.array([dataset.n_edges[graph_ids[places]].sum() for places in events], np.int64)
        self.own_events = list(itertools.compress(events, self._is_own(sizes)))

    def __len__(self) -> int:
        return len(self._table.graph_ids)

    def sizes(self) -> dict[str, int]:
        return {
            "graphs": len(self),
            "edges": int(self.dataset.n_edges[self._table.graph_ids].sum()),
        }

    def subgraphs(self) -> Iterator[ScoredSubgraph]:
        rows = np.flatnonzero(self._is_own(self._table.n_edges))
        yield from self._score(rows)
        for row in rows[self._are_layered(rows)]:
            yield from self._by_layers(self._table.graph_of(row))

    def graphs(self) -> Generator[ScoredGraph, None, None]:
        """This rank's, with the pieces or samples of each stitched together."""
        table, places = self._table, list(itertools.chain(*self.own_events))
        with closing(self._score(table.rows_of(places))) as scored:
            for at in places:
                if (graph_id := int(table.graph_ids[at])) in self._layered_ids:
                    yield self._stitched(graph_id, self._by_layers(graph_id))
                else:
                    own = itertools.islice(scored, table.starts[at + 1] - table.starts[at])
                    yield self._stitched(graph_id, own)

    def events(self) -> Iterator[ScoredEvent]:
        signature, problems = self._loading.signature, []
        with closing(self.graphs()) as scored:
            for places in self.own_events:
                graphs = list(itertools.islice(scored, len(places)))
                groups, ids = [graphs], [graph.graph_id for graph in graphs]
                if len(graphs) > 1 and (problem := hit_id_problem(self.dataset, ids)):
                    problems.append(problem)
                    groups = [[graph] for graph in graphs]
                for own in groups:
                    stored = StoredEvent(self.dataset, [graph.graph_id for graph in own])
                    yield ScoredEvent(stored, own, signature)
        if problems and not self._warned:
            self._warned = True
            log.warning(
                "%s: the sectors of %d event(s) cannot be joined by their hit ids, so each counts "
                "as an event and no track crosses two. In the first, %s",
                *(self.dataset.label, len(problems), problems[0]),
                extra={"every_rank": True},
            )

    def _are_layered(self, rows: np.ndarray) -> np.ndarray:
        if not self._layered:
            return np.zeros(len(rows), bool)
        return np.isin(self._table.graph_ids[rows], self._layered_ids)  # a row is a graph

    def _by_layers(self, graph_id: int) -> Iterator[ScoredSubgraph]:
        assert self._layered
        return self._layered.score(graph_id, self._memory.host.budget - self._taken)

    def _read_ahead(self) -> ReadAhead:
        table, loading, memory = self._table, self._loading, self._memory
        if table.samples is None:
            return ReadAhead()
        samples = Samples(table.inner_share, are_packed=False)
        footprint = replace(memory.footprint, samples=samples)
        used = max(self._taken, footprint.peak(table.n_nodes, table.n_edges, "keep").max())
        disk = on_disk(placements_of(DataSettings(), loading, self.dataset), self.dataset)
        setting = "auto" if loading.sampling.read_ahead else 0
        return plan_read_ahead(setting, disk, table, memory.host, int(used))

    def _is_own(self, costs: np.ndarray) -> np.ndarray:
        return steps.assign(costs, self.team.size) == self.team.rank

    def _stitched(self, graph_id: int, parts: Iterator[ScoredSubgraph]) -> ScoredGraph:
        width = self._loading.signature.node_outputs
        n_nodes, n_edges = int(self.dataset.n_nodes[graph_id]), int(self.dataset.n_edges[graph_id])
        what = f"the scores of {self.dataset.names[graph_id]}"
        logits = scratch_zeros((n_nodes, width) if width else (n_edges,), what)
        loss = weight = 0.0
        for part in parts:
            subgraph = part.subgraph
            if (rows := subgraph.node_rows if width else subgraph.edge_rows) is None:
                logits[:] = part.logits
            else:
                logits[rows[subgraph.owned]] = part.logits[subgraph.owned]
            loss, weight = loss + part.loss, weight + part.weight
        return ScoredGraph(graph_id, logits, loss, weight)

    def _score(self, rows: np.ndarray) -> Generator[ScoredSubgraph, None, None]:
        rows = rows[~self._are_layered(rows)]
        with closing(prefetched(self._batches(rows.tolist()))) as loaded:
            in_twos = self._has_room_for_two and len(rows) >= _LEAST_FOR_TWO
            score = functools.partial(self._score_batches, in_twos)
            for scored in (two_at_a_time if in_twos else map)(score, loaded):
                yield from scored

    def _score_batches(
        self, is_one_of_two: bool, loaded: tuple[list[Subgraph], list[Batch]]
    ) -> list[ScoredSubgraph]:
        subgraphs, scored, results = loaded[0], [], self._network(loaded[1], is_one_of_two)
        for subgraph, (padded, loss, rows) in zip(subgraphs, results, strict=False):
            logits, weight = padded[-1, : len(subgraph.labels)], float(subgraph.weights.sum())
            self._check_finite(subgraph, logits)
            if self._losses:
                labels = subgraph.labels.astype(np.float32)
                each = self._losses(padded[:, : len(labels)], labels).mean(axis=0)
                loss = float((each * subgraph.weights).sum())
            if rows is not None:  # only the pages that are written take memory
                logits, few = (
                    np.zeros((len(subgraph.labels), *logits.shape[1:]), np.float32),
                    logits,
                )
                logits[rows] = few
            if (
                self._layout.on_nodes and subgraph.drawn_by is not None
            ):  # let a sample's features go
                ends = subgraph.graph.senders, subgraph.graph.receivers
                subgraph = subgraph._replace(graph=unchecked_graph(logits[:, :0], *ends))
            scored.append(ScoredSubgraph(subgraph, logits, loss, weight))
        return scored

    def _check_finite(self, subgraph: Subgraph, logits: np.ndarray) -> None:
        if not np.isfinite(logits).all():
            name, largest = (
                self.dataset.names[subgraph.graph_id],
                np.abs(subgraph.graph.nodes).max(),
            )
            raise InputError(
                f"{self.dataset.label}: the model's scores of {name} are not finite. Its largest "
                f"node feature is {largest:.3g}; if that is right, the weights have diverged."
            )

    def _batches(self, rows: list[int]) -> Iterator[tuple[list[Subgraph], list[Batch]]]:
        """A subgraph for each local replica, as far as they last."""
        read = SubgraphReader(self._loading, self._table)
        readings = (read.reading(row, epoch=0) for row in rows)
        replicas = self._replicas
        with closing(read_in_order(readings, self._read_ahead(), self.dataset)) as coming:
            while subgraphs := list(itertools.islice(coming, replicas)):
                each = [subgraphs[at : at + 1] for at in range(replicas)]
                batches = assemble_for_replicas(each, self._layout, self._shapes)[0]
                yield subgraphs, self._network.send(batches)
