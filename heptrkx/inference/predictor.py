"""A network that is ready to score graphs here, with or without TensorFlow."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.loading.batch import Batch, Layout
from heptrkx.loading.subgraph import Loading
from heptrkx.planning.execution import Execution
from heptrkx.planning.memory import MemoryPlan
from heptrkx.programs.running import bfloat16_method
from heptrkx.system.team import Team
from heptrkx.system.text import count
from heptrkx.tasks.scores import ScoredSubgraph

log = logging.getLogger(__name__)


class Scored(NamedTuple):
    """What the network makes of one batch, with any padding."""

    logits: np.ndarray  # [outputs, T] or [outputs, T, classes]
    loss: float  # weighted, and 0 unless it was asked for
    rows: np.ndarray | None = None  # the targets, where the logits are of only some


class BatchScorer(Protocol):
    def send(self, batches: Sequence[Batch]) -> list[Batch]:
        """Copy them to the replicas' devices. Any thread may do so, ahead of the call."""

    def __call__(self, batches: Sequence[Batch], is_one_of_two: bool = False) -> Sequence[Scored]:
        """Of a batch for each local replica, once they have been sent."""


class ByLayers(Protocol):
    """The graphs that are too large to score whole, and are scored one layer at a time."""

    graph_ids: list[int]

    def score(self, graph_id: int, room: int) -> Iterator[ScoredSubgraph]: ...


class Predictor(Protocol):
    team: Team
    local_replicas: int
    can_score_two: bool  # at once, each with half of the threads
    memory: MemoryPlan

    def scorer(self, layout: Layout, all_outputs: bool, with_loss: bool = False) -> BatchScorer:
        """Without `all_outputs` it gives the model's last. Only a node task asks for the loss."""

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[outputs, T] as `train.loss` says."""

    def by_layers(
        self, loading: Loading, dataset: Dataset, graph_ids: np.ndarray
    ) -> ByLayers | None:
        """None where no graph needs that. All ranks call this together."""


def describe_execution(execution: Execution, device_name: str, ranks: int, under: str = "") -> str:
    device = f"the {execution.device} ({device_name})"
    engine = f"the {execution.engine.name} engine in {execution.precision}"
    return f"the network runs on {device} with {engine}, on {count(ranks, 'rank')}{under}"


def announce_bfloat16() -> None:
    if (method := bfloat16_method()) == "emulation":
        log.warning(
            "runtime.precision=bfloat16 is emulated, which is slower than float32: this CPU, or "
            "the compiler's target, has no AVX512-BF16"
        )
    else:
        log.info("runtime.precision=bfloat16 multiplies by %s", method)
