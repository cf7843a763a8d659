"""What a network made of some graphs, as a task is given it."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.loading.subgraph import Subgraph
from heptrkx.system.team import Team
from heptrkx.tracking.event import Event


class ScoredSubgraph(NamedTuple):
    subgraph: Subgraph
    logits: np.ndarray  # of all its edges or nodes, owned or not
    loss: float  # weighted sum
    weight: float


class ScoredGraph(NamedTuple):
    graph_id: int
    logits: np.ndarray  # [E] in stored order, or [N, node_outputs]
    loss: float  # weighted sum
    weight: float


class Scores(Protocol):
    """Each rank of `team` gets its own part, which is computed as it is asked for."""

    dataset: Dataset
    team: Team
    split: str | None  # as in a Loading

    def sizes(self) -> dict[str, int]:
        """The `graphs` and `edges` of all ranks."""

    def subgraphs(self) -> Iterator[ScoredSubgraph]:
        """Not stitched together, so that the ranks share even one graph's pieces or samples."""

    def events(self) -> Iterator[tuple[Event, list[ScoredGraph]]]:
        """Whole events, each with its graph or its sectors."""
