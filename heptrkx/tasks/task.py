"""What every task says: which rows are targets, the loss, the metrics and the outputs.

`plan` uses tasks too, so they import TensorFlow only inside `loss`.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.event.graph import Frame
from heptrkx.loading.subgraph import Subgraph
from heptrkx.performance.track_metrics import ratio
from heptrkx.programs.recording import LossFormula
from heptrkx.reconstruction.track_fitter import TrackFitter
from heptrkx.settings.data import DataSettings
from heptrkx.settings.sections import Config, TrackSettings, TrainSettings
from heptrkx.specs.tasks import TASKS, TaskSpec
from heptrkx.tasks.edge_metrics import Histogram
from heptrkx.tasks.scores import LabelledEvent, ScoredEvent, ScoredGraph, Scores

Visitor = Callable[[LabelledEvent], None]


class Measurement(NamedTuple):
    metrics: dict[str, Any]  # what validation logs; `loss` chooses the best checkpoint
    details: dict[str, Any]  # what `evaluate` gives beside them
    histogram: Histogram | None = None  # of the logits of edges, or of nodes in two classes
    reference: dict[str, Any] | None = None  # of a validation, as in performance/reference.py


class Prediction(NamedTuple):
    """Of one event."""

    arrays: list[dict[str, np.ndarray]]  # for each of its graphs, named as the spec's `outputs`
    tracks: int = 0


class Task(ABC):
    """A subclass needs only `targets` and `loss`."""

    logged: Sequence[str] = ("loss",)  # the metrics that the log shows after a validation

    def __init__(
        self, spec: TaskSpec, data: DataSettings, train: TrainSettings, tracks: TrackSettings
    ) -> None:
        self.spec, self.on_nodes = spec, spec.on_nodes
        self.data, self.train, self.tracks = data, train, tracks
        self.fitted: dict[str, Any] = {}  # by `fit`; the run folder keeps it, as JSON
        self.trained_on: np.ndarray | None = None  # digests, as data/survey.py gives them
        self.fitter: TrackFitter | None = None  # for the tracks that it measures
        # The score that tracks are built at. None has `measure` fit it.
        self.score_cut = None if tracks.score_cut == "fit" else tracks.score_cut

    @abstractmethod
    def targets(self, dataset: Dataset, subgraph: Subgraph) -> tuple[np.ndarray, np.ndarray]:
        """The label and the loss weight of each of the subgraph's edges, or of its nodes."""

    @abstractmethod
    def loss(self, logits: Any, labels: Any) -> Any:
        """[K, T] from a model's K outputs, [K, E] or [K, N, node_outputs], and labels [T]."""

    def loss_formula(self) -> LossFormula | None:
        """The loss that `train.loss` names, with its slope, if that needs no TensorFlow."""
        return None

    def fit(self, train: Dataset) -> None:
        """Put into `fitted` whatever the training data decides."""
        self.fitted = {}

    def check(self, dataset: Dataset, split: str, coordinates: Frame | None) -> None:
        """Refuse data that cannot serve as the `split` train, valid or test."""
        return None

    def holds_own_validation(self, train: Dataset) -> bool:
        """Whether the training graphs have rows to validate on, so that none is held out."""
        return False

    def node_outputs(self, datasets: Sequence[Dataset]) -> int:
        """As in a Signature."""
        return 1 if self.on_nodes else 0

    def target_rows(self, dataset: Dataset, graph_id: int, split: str) -> np.ndarray | None:
        """The edges or nodes of a graph that count in this split, or None where all do."""
        return None

    def measure(self, scores: Scores, visit: Visitor | None = None) -> Measurement:
        """Over the graphs of all ranks, which call this together."""
        own = scores.team.together(
            lambda: sum((np.array([x.loss, x.weight]) for x in scores.subgraphs()), np.zeros(2))
        )
        loss, weight = np.sum(scores.team.allgather(own), axis=0)
        return Measurement(scores.sizes() | {"loss": ratio(loss, weight)}, {})

    def scores(self, dataset: Dataset, graph: ScoredGraph) -> np.ndarray:
        """What users get of a graph's logits, in the input's own order."""
        if self.on_nodes:
            return graph.logits
        store, local = dataset.locate(graph.graph_id)
        return store.in_input_order(local, graph.logits)

    def predict(self, event: ScoredEvent) -> Prediction:
        return Prediction([{"score": self.scores(event.stored.dataset, x)} for x in event.graphs])


def make_task(config: Config) -> Task:
    spec = TASKS[config.model.task]
    return pkgutil.resolve_name(spec.implementation)(spec, config.data, config.train, config.tracks)
