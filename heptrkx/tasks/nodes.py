"""Classifying nodes: by the files' labels, as noise, or as hits of soft particles."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from heptrkx.data.dataset import Dataset
from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.event.graph import MAX_CLASSES, NOISE, SPLITS, Frame, as_indices
from heptrkx.loading.subgraph import Subgraph
from heptrkx.system.scratch import scratch_zeros
from heptrkx.system.team import merged
from heptrkx.tasks.node_metrics import NodeTally
from heptrkx.tasks.scores import ScoredEvent, ScoredGraph, Scores
from heptrkx.tasks.task import Measurement, Prediction, Task, Visitor

log = logging.getLogger(__name__)

_UNLABELLED = -1
_BLOCK_SCORES = 1 << 22
_NEEDS = {"label": ["label"], "noise": ["particle_id"], "low_pt": ["particle_id", "pt"]}
_SEEDED_SHARES = 0.6, 0.8  # where training and validation nodes end


class NodeTask(Task):
    """`fitted` has `kind`, which is a value of data.node_target; the `pt_cut` and `seed`; and
    `lone`, the fingerprint of a single training graph that came without splits."""

    logged = ("loss", "accuracy")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._classes = functools.lru_cache(4)(self._read_classes)  # a graph has many samples

    def fit(self, train: Dataset) -> None:
        kind: str = self.data.node_target
        if kind == "auto":
            labelled = train.has(paths.NODE_LABEL).any()
            kind = "low_pt" if self.data.pt_cut else "label" if labelled else "noise"
            log.info("data.node_target=auto chose %s", kind)
        lone = None
        if len(train) == 1 and not train.has(paths.NODE_SPLIT).any():
            lone = train.fingerprint(np.arange(1))
            log.info("%s has no splits, so its nodes get a seeded 60/20/20 one", train.names[0])
        self.fitted = {
            "kind": kind,
            "pt_cut": self.data.pt_cut,
            "seed": self.train.seed,
            "lone": lone,
        }

    def check(self, dataset: Dataset, split: str, coordinates: Frame | None) -> None:
        kind = self.fitted["kind"]
        for column in _NEEDS[kind]:
            dataset.require_truth(column, f"model.task=node with data.node_target={kind}")
        if split == "train":
            self._require_two_classes(dataset)

    def _require_two_classes(self, train: Dataset) -> None:
        found: set[int] = set()
        for graph_id in range(len(train)):
            classes = self._classes(train, graph_id)[self.target_rows(train, graph_id, "train")]
            found |= {int(classes.min()), int(classes.max())} if len(classes) else set()
            if len(found) > 1:
                return
        if found:
            kind = self.fitted["kind"]
            hint = "Classes count from 0, and a negative label means none." * (kind == "label")
            raise InputError(
                f"{train.label}: with data.node_target={kind} every training node is of class "
                f"{found.pop()}, so there is nothing to learn. {hint}".strip()
            )

    def holds_own_validation(self, train: Dataset) -> bool:
        return bool(self.fitted["lone"] or train.has(paths.NODE_SPLIT).all())

    def node_outputs(self, datasets: Sequence[Dataset]) -> int:
        if self.fitted["kind"] != "label":
            return 2
        return 1 + max(
            int(self._classes(each, graph_id).max(initial=1))
            for each in datasets
            for graph_id in range(len(each))
        )

    def target_rows(self, dataset: Dataset, graph_id: int, split: str) -> np.ndarray:
        """Those that are labelled and in the split. Without splits, all that are labelled."""
        is_labelled = self._classes(dataset, graph_id) != _UNLABELLED
        store, local = dataset.locate(graph_id)
        if store.holds(paths.NODE_SPLIT, local):
            blocks = (block == SPLITS[split] for block in store.blocks(paths.NODE_SPLIT, local))
            is_labelled &= np.concatenate([np.zeros(0, bool), *blocks])
            return np.flatnonzero(is_labelled)
        labelled = np.flatnonzero(is_labelled)
        if self.fitted["lone"] != dataset.fingerprint(np.array([graph_id])):
            return labelled
        rows = np.random.default_rng([self.fitted["seed"], 3]).permutation(labelled)
        ends = np.multiply(_SEEDED_SHARES, len(rows)).astype(int)
        return np.sort(np.split(rows, ends)[SPLITS[split]])

    def targets(self, dataset: Dataset, subgraph: Subgraph) -> tuple[np.ndarray, np.ndarray]:
        classes = subgraph.of_nodes(self._classes(dataset, subgraph.graph_id))
        return np.maximum(classes, 0), np.ones(len(classes), np.float32)

    def loss(self, logits: Any, labels: Any) -> Any:
        import tensorflow as tf

        own = tf.one_hot(tf.cast(labels, tf.int32), logits.shape[2])
        return -tf.reduce_sum(tf.nn.log_softmax(logits) * own, axis=2)

    def measure(self, scores: Scores, visit: Visitor | None = None) -> Measurement:
        tally = NodeTally()

        def count() -> None:
            for subgraph, logits, loss, weight in scores.subgraphs():
                classes = subgraph.labels[subgraph.owned]
                if classes.max(initial=0) >= logits.shape[1]:
                    raise InputError(
                        f"{scores.dataset.names[subgraph.graph_id]}: has a node of class "
                        f"{classes.max()}, but the model knows {logits.shape[1]} classes"
                    )
                tally.add(logits[subgraph.owned], classes, loss, weight)

        scores.team.together(count)
        total = merged(scores.team.in_turns(tally))
        return Measurement(scores.sizes() | total.metrics(), {}, total.binary.histogram)

    def scores(self, dataset: Dataset, graph: ScoredGraph) -> np.ndarray:
        scores = scratch_zeros(graph.logits.shape, f"the scores of {dataset.names[graph.graph_id]}")
        for start in range(0, len(scores), stride := _BLOCK_SCORES // scores.shape[1]):
            scores[start : start + stride] = softmax(graph.logits[start : start + stride], axis=1)
        return scores

    def predict(self, event: ScoredEvent) -> Prediction:
        both = zip(super().predict(event).arrays, event.graphs, strict=True)
        return Prediction([own | {"label": graph.logits.argmax(axis=1)} for own, graph in both])

    def _read_classes(self, dataset: Dataset, graph_id: int) -> np.ndarray:
        """[N] each node's class. Noise, and hits below the pT cut, are class 1."""
        kind = self.fitted["kind"]
        if kind == "label":
            return _labels(dataset, graph_id)
        given = dataset.column("nodes", _NEEDS[kind][0], graph_id)
        assert given is not None
        noise = given == NOISE
        if kind == "low_pt":
            pt = dataset.hit_pt(graph_id)
            assert pt is not None
            return np.where(
                np.isnan(pt) & ~noise, _UNLABELLED, noise | (pt < self.fitted["pt_cut"])
            )
        return noise.astype(np.int16)


def _labels(dataset: Dataset, graph_id: int) -> np.ndarray:
    what = f"{dataset.label}: {dataset.names[graph_id]}: node labels"
    store, local = dataset.locate(graph_id)
    labels, start = np.empty(dataset.n_nodes[graph_id], np.int16), 0
    for given in store.blocks(paths.NODE_LABEL, local):
        known = as_indices(what, np.where(given >= 0, given, 0), MAX_CLASSES, "classes", start)
        labels[start : start + len(given)] = np.where(given >= 0, known, _UNLABELLED)
        start += len(given)
    return labels
