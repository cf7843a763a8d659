"""What a graph does not tell of its raw event: which it was, and the hits that were left out."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.event.hits import Hits

# Hits are counted in these bins of |eta| from the origin, and in one more beyond them.
_ETA_EDGES = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0)
ETA_BINS = len(_ETA_EDGES) + 1


class Survey(NamedTuple):
    searched: list[int]  # how many hits were searched, in each bin of eta
    unknown: int  # hits that were not, since they are on layers that the model does not know
    unknown_layers: list[int]  # the first few of those layers

    @classmethod
    def of(cls, hits: Hits, searched: np.ndarray, unknown: np.ndarray) -> "Survey":
        """`searched` and `unknown` select hits, by their rows or by a mask."""
        counts = np.bincount(eta_bins(hits, searched), minlength=ETA_BINS)
        layers = hits.layer[unknown]
        return cls(counts.tolist(), len(layers), np.unique(layers)[:3].tolist())


def digest_of(hits: Hits) -> int:
    """Identify an event by its hits' positions, in any order and at a store's precision."""
    bits = hits.position.astype(np.float32).view(np.uint32).astype(np.uint64)
    sums = np.append(bits.sum(axis=1), (bits[0] * bits[1] ^ bits[2]).sum())
    return int.from_bytes(hashlib.blake2b(sums.tobytes(), digest_size=8).digest())


def eta_bins(hits: Hits, rows: np.ndarray) -> np.ndarray:
    """Return the bin of each of these hits, which is the first for one without a position."""
    slopes = np.abs(hits.z[rows]) / np.maximum(hits.r[rows], 1e-9)
    return sum((slopes > edge for edge in np.sinh(_ETA_EDGES)), np.zeros(len(slopes), np.int8))


def survey_of(dataset: Dataset, graph_id: int) -> Survey | None:
    """Return the survey of a graph's event, if heptrkx built the graph."""
    return Survey(*noted[1:]) if (noted := _noted(dataset, graph_id)) else None


def digests_of(dataset: Dataset, graph_ids: np.ndarray | Sequence[int]) -> np.ndarray:
    """Return uint64 [G, 2]: each graph's digest, and its raw event's or else its own again."""
    own = dataset.digests[graph_ids].tolist()
    rows = [(x, (_noted(dataset, at) or [x])[0]) for x, at in zip(own, graph_ids, strict=True)]
    return np.array(rows, np.uint64).reshape(-1, 2)


def _noted(dataset: Dataset, graph_id: int) -> list | None:
    store, local = dataset.locate(graph_id)
    return store.notes["surveys"][local] if "surveys" in store.notes else None
