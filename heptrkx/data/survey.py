"""What a store's notes keep of the raw event behind each of its graphs, which the graph itself
does not tell: which event it was, and the hits that construction left out."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.geometry import Hits

# Hits are counted in these bins of |eta| from the origin, and in one more beyond them.
_ETA_EDGES = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0)
ETA_BINS = len(_ETA_EDGES) + 1


class Survey(NamedTuple):
    digest: int  # of the positions of all its hits
    searched: list[int]  # how many hits construction took, in each bin of eta
    unknown: int  # hits that it did not take, since they are on layers that it does not know
    unknown_layers: list[int]  # the first few of those

    @classmethod
    def of(cls, hits: Hits, searched: np.ndarray, unknown: np.ndarray) -> "Survey":
        """The last two pick from the hits, by rows or by a mask."""
        # Summed, so that neither the order of the rows nor a stay in a store changes it.
        bits = np.array(hits[:3], np.float32).view(np.uint32).astype(np.uint64)
        sums = np.append(bits.sum(axis=1), (bits[0] * bits[1] ^ bits[2]).sum())
        digest = int.from_bytes(hashlib.blake2b(sums.tobytes(), digest_size=8).digest())
        counts = np.bincount(eta_bins(hits.r[searched], hits.z[searched]), minlength=ETA_BINS)
        layers = hits.layer[unknown]
        return cls(digest, counts.tolist(), len(layers), np.unique(layers)[:3].tolist())

    def for_sectors(self, count: int) -> list["Survey"]:
        """One for each of the event's graphs. The hits count only in the first."""
        return [self, *[Survey(self.digest, [0] * ETA_BINS, 0, [])] * (count - 1)]


def eta_bins(r: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sinh(_ETA_EDGES), np.abs(z) / np.maximum(r, 1e-9))


def survey_of(dataset: Dataset, graph_ids: Sequence[int]) -> Survey | None:
    """Of the event that has these graphs, if heptrkx built them and its store says so."""
    found = [_stored(dataset, graph_id) for graph_id in graph_ids]
    if len(known := [each for each in found if each]) < len(found):
        return None
    return max(known, key=lambda each: (sum(each.searched), each.unknown))


def digests_of(dataset: Dataset, graph_ids: np.ndarray) -> np.ndarray:
    """uint64 [G, 2] the digest of each graph, and that of its raw event or else its own again."""
    own = dataset.digests[graph_ids].tolist()
    surveys = (_stored(dataset, graph_id) for graph_id in graph_ids)
    rows = [(x, survey.digest if survey else x) for x, survey in zip(own, surveys, strict=True)]
    return np.array(rows, np.uint64).reshape(-1, 2)


def _stored(dataset: Dataset, graph_id: int) -> Survey | None:
    store, local = dataset.locate(graph_id)
    return Survey(*store.notes["surveys"][local]) if "surveys" in store.notes else None
