"""What a node task predicts, and which nodes are for training, validation and test."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.graph import MAX_CLASSES, NOISE, SPLITS, as_indices
from heptrkx.settings.sections import Config

log = logging.getLogger(__name__)

UNLABELLED = -1
_NEEDS = {"label": ["label"], "noise": ["particle_id"], "low_pt": ["particle_id", "pt"]}
_SEEDED_SHARES = 0.6, 0.8  # where training and validation nodes end


@dataclass(frozen=True)
class NodeTargets:
    kind: str  # a value of data.node_target, other than auto
    pt_cut: float | None
    seed: int
    lone: str | None  # the fingerprint of a single training graph that came without splits

    @classmethod
    def of(cls, config: Config, train: Dataset) -> "NodeTargets":
        kind: str = config.data.node_target
        if kind == "auto":
            labelled = train.has("nodes/columns/label").any()
            kind = "low_pt" if config.data.pt_cut else "label" if labelled else "noise"
            log.info("data.node_target=auto chose %s", kind)
        lone = None
        if len(train) == 1 and not train.has("nodes/columns/split").any():
            lone = train.fingerprint(np.arange(1))
            log.info("%s has no splits, so its nodes get a seeded 60/20/20 one", train.names[0])
        return cls(kind, config.data.pt_cut, config.train.seed, lone)

    def check(self, dataset: Dataset) -> None:
        for column in _NEEDS[self.kind]:
            dataset.require_truth(column, f"model.task=node with data.node_target={self.kind}")

    def count_classes(self, datasets: Sequence[Dataset]) -> int:
        if self.kind != "label":
            return 2
        return 1 + max(
            int(self.classes(each, event).max(initial=1))
            for each in datasets
            for event in range(len(each))
        )

    def classes(self, dataset: Dataset, event: int) -> np.ndarray:
        """[N] each node's class. Noise, and hits below the pT cut, are class 1."""
        given = dataset.column("nodes", _NEEDS[self.kind][0], event)
        assert given is not None
        if self.kind == "label":
            what = f"{dataset.label}: {dataset.names[event]}: node labels"
            known = as_indices(what, np.where(given >= 0, given, 0), MAX_CLASSES, "classes")
            return np.where(given >= 0, known, UNLABELLED).astype(np.int16)
        unwanted = given == NOISE
        if self.kind == "low_pt":
            pt = dataset.hit_pt(event)
            assert pt is not None
            # A sector lacks the particles that began in another, so their pT is not known.
            return np.where(np.isnan(pt) & ~unwanted, UNLABELLED, unwanted | (pt < self.pt_cut))
        return unwanted.astype(np.int16)

    def is_split(self, dataset: Dataset) -> bool:
        """Whether the graphs hold their own validation nodes."""
        return bool(self.lone or dataset.has("nodes/columns/split").all())

    def chosen(self, dataset: Dataset, event: int, part: str) -> tuple[np.ndarray, np.ndarray]:
        """Each node's class, and whether it is labelled and in `part`: all, without splits."""
        classes, split = self.classes(dataset, event), dataset.column("nodes", "split", event)
        chosen = classes != UNLABELLED
        if split is None and self.lone == dataset.fingerprint(np.array([event])):
            rows = np.random.default_rng([self.seed, 3]).permutation(np.flatnonzero(chosen))
            split = np.full(len(classes), -1, np.int8)
            for code, share in enumerate(
                np.split(rows, np.int64(np.multiply(_SEEDED_SHARES, len(rows))))
            ):
                split[share] = code
        return classes, chosen if split is None else chosen & (split == SPLITS[part])
