"""Scoring each edge as a true or a fake segment, and building tracks from the scores."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from heptrkx.data.dataset import Dataset
from heptrkx.data.profile import truth_pt_cut_of
from heptrkx.data.store import paths
from heptrkx.data.survey import digests_of, survey_of
from heptrkx.errors import InputError
from heptrkx.graph import Frame
from heptrkx.loading.subgraph import Subgraph
from heptrkx.tasks.edge_metrics import EdgeTally
from heptrkx.tasks.scores import ScoredGraph, Scores
from heptrkx.tasks.task import Measurement, Prediction, Task, Visitor
from heptrkx.tracking.builders import NO_TRACK
from heptrkx.tracking.event import Event
from heptrkx.tracking.metrics import TrackTally
from heptrkx.tracking.particles import check_cuts, truth_problem
from heptrkx.tracking.reference import Counts, ReferenceTally

log = logging.getLogger(__name__)


class EdgeTask(Task):
    logged = ("loss", "auc", "efficiency", "purity")
    _has_warned = False  # of unsound particle ids
    _has_told_of_training = False

    def check(self, dataset: Dataset, split: str, coordinates: Frame | None) -> None:
        _require_labels(dataset)
        if split != "train":
            if self.score_cut is None:
                dataset.require_truth("particle_id", "tracks.score_cut=fit")
            check_cuts(dataset, self.tracks, coordinates)
        elif self.train.low_pt:
            dataset.require_truth("pt", "train.low_pt")

    def targets(self, dataset: Dataset, subgraph: Subgraph) -> tuple[np.ndarray, np.ndarray]:
        graph, train = subgraph.graph, self.train
        assert graph.labels is not None
        weights = np.where(
            graph.labels, np.float32(train.true_edge_weight), np.float32(train.fake_edge_weight)
        )
        weights *= graph.edge_columns.get("weight", 1)
        if train.low_pt and (pt := dataset.hit_pt(subgraph.graph_id)) is not None:
            pt = subgraph.of_nodes(pt)  # some files give it at each hit, where it differs a little
            soft = np.fmax(pt[graph.senders], pt[graph.receivers]) < train.low_pt
            weights[graph.labels & soft] *= train.low_pt_weight
        return graph.labels, weights

    def loss(self, logits: Any, labels: Any) -> Any:
        import tensorflow as tf

        return tf.nn.softplus(logits * (1 - 2 * labels))

    def measure(self, scores: Scores, visit: Visitor | None = None) -> Measurement:
        own_edges, own_tracks = EdgeTally(), TrackTally(self.tracks, self.score_cut)
        unsound: list[tuple[str, str]] = []
        own_reference, measured = ReferenceTally(), list[int]()

        def count() -> None:
            for event, graphs in scores.events():
                for graph_id, logits, loss, weight in graphs:
                    own_edges.add(logits, event.dataset.rows(paths.LABELS, graph_id), loss, weight)
                logits = np.concatenate([graph.logits for graph in graphs])
                if (problem := truth_problem(event)) is None:
                    own_tracks.add(event, logits)
                elif scores.split == "test":
                    raise InputError(f"{event.dataset.label}: {_unsound(event.name, problem)}")
                else:  # training needs no particle ids, and goes on
                    unsound.append((event.name, problem))
                measured.extend(event.graph_ids)
                if scores.split == "valid":
                    survey = survey_of(event.dataset, event.graph_ids)
                    own_reference.add(Counts.of(event, logits, survey), survey is not None)
                if visit:
                    visit(event, logits)

        scores.team.together(count)
        counts, firsts = zip(*scores.team.allgather((len(unsound), unsound[:1])), strict=True)
        if sum(counts) and not self._has_warned:
            self._has_warned, first = True, next(itertools.chain(*firsts))
            log.warning(
                "track metrics leave out %d event(s), since %s", sum(counts), _unsound(*first)
            )
        edges = EdgeTally.merged(scores.team.in_turns(own_edges))
        tracks = TrackTally.merged(scores.team.in_turns(own_tracks))
        metrics = edges.metrics() | {"tracks": tracks.metrics()}
        if cut := scores.team.together(lambda: truth_pt_cut_of(scores.dataset)):
            metrics["truth_pt_cut"] = cut
        if seen := self._count_trained_on(scores, measured):
            metrics["trained_on_graphs"] = seen
        reference = ReferenceTally.merged(scores.team.in_turns(own_reference))
        details = {"track_bins": tracks.bins()}
        return Measurement(metrics, details, edges.histogram, reference.reference())

    def _count_trained_on(self, scores: Scores, graph_ids: list[int]) -> int:
        """How many of the measured graphs the run trained on, which is also said, once."""
        dataset, own = scores.dataset, np.array(graph_ids, int)
        own = own[dataset.n_edges[own] > 0]  # empty graphs are all alike
        known = np.zeros(0, np.uint64) if self.trained_on is None else self.trained_on
        counts = np.isin(digests_of(dataset, own), known).any(axis=1).sum(), len(graph_ids)
        seen, every = np.sum(scores.team.allgather(counts), axis=0).tolist()
        if seen and not self._has_told_of_training:
            self._has_told_of_training = True
            log.info(
                "%s: the run trained on %d of these %d graphs, so the figures are too good",
                *(dataset.label, seen, every),
            )
        return seen

    def scores(self, dataset: Dataset, graph: ScoredGraph) -> np.ndarray:
        # In float32 every logit past 17 would give exactly 1.
        return expit(super().scores(dataset, graph).astype(np.float64))

    def predict(self, event: Event, graphs: Sequence[ScoredGraph]) -> Prediction:
        assert self.score_cut is not None
        logits = np.concatenate([graph.logits for graph in graphs])
        track_id = event.tracks(logits, self.score_cut, self.tracks)
        arrays = [
            {"score": self.scores(event.dataset, graph), "track_id": track_id[hits]}
            for graph, hits in zip(graphs, event.hits, strict=True)
        ]
        return Prediction(arrays, int(track_id.max(initial=NO_TRACK)) + 1)


def _unsound(name: str, problem: str) -> str:
    return (
        f"the particle ids of {name} cannot be right: {problem}. For edge metrics alone: "
        "--set data.attributes.particle_id=false"
    )


def _require_labels(dataset: Dataset) -> None:
    if len(lacking := np.flatnonzero(~dataset.has(paths.LABELS))):
        of_nodes = dataset.has(paths.NODE_LABEL).any()
        hint = ". If the files hold them under another name: --set data.attributes.labels=NAME"
        if of_nodes:
            hint = ". To train on their node labels: --set model.task=node"
        raise InputError(
            f"{dataset.label}: {len(lacking)} of {len(dataset)} {dataset.noun}s have no edge "
            f"labels, the first being {dataset.names[lacking[0]]}{hint}"
        )
