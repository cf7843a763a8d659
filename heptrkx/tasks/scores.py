"""What a network made of some graphs, as a task is given it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.stored_event import StoredEvent
from heptrkx.data.survey import Survey, survey_of
from heptrkx.event.graph import Signature
from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import Truth
from heptrkx.loading.subgraph import Subgraph
from heptrkx.reconstruction.findings import Findings
from heptrkx.system.team import Team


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


@dataclass(frozen=True)
class ScoredEvent:
    """An event of a dataset, with the scores of its graph or of its sectors."""

    stored: StoredEvent
    graphs: list[ScoredGraph]
    signature: Signature

    @functools.cached_property
    def findings(self) -> Findings:
        """The event as the chain has it once edges are scored."""
        logits = np.concatenate([graph.logits for graph in self.graphs])
        return Findings.of_graph(self.stored.graph(), self.signature, logits)

    @property
    def survey(self) -> Survey | None:
        return survey_of(self.stored.dataset, self.stored.graph_ids[0])


class LabelledEvent(NamedTuple):
    """An event with scored edges, from a dataset or from raw hits, and what it is measured by."""

    findings: Findings
    survey: Survey | None
    labels: np.ndarray  # [E]
    truth: Truth | None  # None without sound particle ids
    loss: float  # weighted sum
    weight: float
    digests: np.ndarray  # [graphs, 2] as data/survey.py gives them
    tracks: Tracks | None = None  # once they have been measured


class Scores(Protocol):
    """Each rank of `team` gets its own part, which is computed as it is asked for."""

    dataset: Dataset
    team: Team
    split: str | None  # as in a Loading

    def sizes(self) -> dict[str, int]:
        """The `graphs` and `edges` of all ranks."""

    def subgraphs(self) -> Iterator[ScoredSubgraph]:
        """Not stitched together, so that the ranks share even one graph's pieces or samples."""

    def events(self) -> Iterator[ScoredEvent]:
        """Yield whole events, whose sectors all come from one rank."""
