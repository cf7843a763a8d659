"""The stages of any builder that follows its seeds."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from heptrkx.event.detector import Detector
from heptrkx.reconstruction.findings import Findings
from heptrkx.reconstruction.follower import Follower
from heptrkx.reconstruction.graphs.builder import Events, with_graph
from heptrkx.reconstruction.graphs.truth import particle_table

_EVENTS_COUNTED = 20


def follower_of(findings: Findings) -> Follower:
    assert findings.follower
    return findings.follower


def follow_seeds(findings: Findings, may_share: bool = False) -> Findings:
    """Follow the last search's triplets, and keep the sure tracks' hits from later searches.

    Args:
        may_share: whether these tracks may also have hits that earlier ones have taken.
    """
    follower = follower_of(findings).followed(findings.searches[-1].found, may_share)
    free = findings.free.copy()
    free[findings.table.rows[follower.taken]] = False
    return replace(findings, follower=follower, free=free)


def join_claims(
    findings: Findings, node_features: Callable[[np.ndarray], np.ndarray] | None = None
) -> Findings:
    edges = follower_of(findings).edges(findings.detector.shares_hits)
    return with_graph(findings, *edges, node_features)


def track_builder_for(detector: Detector) -> str:
    return "shared" if detector.shares_hits else "claims"


def are_too_short(events: Events) -> bool:
    """Whether particles mostly cross no more layers than a seed has, so that none is followed."""
    crossed = []
    for hits, truth in itertools.islice(events(), _EVENTS_COUNTED):
        layers = particle_table(hits, truth, np.ones(len(hits), bool))["hits"]
        crossed += layers[layers >= 3].tolist()
    return not crossed or bool(np.quantile(crossed, 0.9) <= 3)
