"""The native search that finds an event's triplets, and scores them with a filter as it goes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from heptrkx.errors import InputError
from heptrkx.reconstruction.hit_table import HitTable
from heptrkx.system import native

_MOST_AROUND_A_HIT = 48  # triplets, which bounds the graph at some 100 edges a hit
_HITS_SAMPLED = 2000

Layers = Sequence[tuple[np.ndarray, np.ndarray]]  # of a perceptron: [inputs, outputs], [outputs]


def layers_of(weights: Mapping[str, np.ndarray]) -> Layers:
    """List the layers in the weights of models/perceptron.py."""
    return [
        (weights[f"{x}/w{at}"], weights[f"{x}/b{at}"]) for x in ("first", "second") for at in (1, 2)
    ]


def as_perceptron(layers: Layers) -> dict[str, Any]:
    """Return the struct `heptrkx_perceptron`."""
    weights = np.concatenate([x.ravel() for layer in layers for x in layer], dtype=np.float32)
    widths = np.array([len(layers[0][0]), *(len(bias) for _, bias in layers)], np.int32)
    return {"weights": weights, "widths": widths, "n_layers": len(layers)}


def outputs_of(layers: Layers, values: np.ndarray) -> np.ndarray:
    """Apply a perceptron to rows of values."""
    out, inputs = (
        np.empty((len(values), len(layers[-1][1])), "f4"),
        np.ascontiguousarray(values, "f4"),
    )
    assert inputs.shape[1] == len(layers[0][0])
    if native.call("apply_perceptron", as_perceptron(layers), inputs, len(inputs), out):
        raise MemoryError
    return out


class TripletSearch(ABC):
    """One pass over one event. Hits are rows of its hit table."""

    FEATURES: ClassVar[str]  # the name of their enum in heptrkx.h, and of their function
    table: HitTable
    skipped = 0  # hits that the last search found too dense to search around

    @abstractmethod
    def _event(self) -> dict[str, Any]:
        """Return the struct that describes the hits."""

    @abstractmethod
    def _start(self, choice: dict[str, Any], result: np.ndarray) -> Any:
        """Run the native search, and return its handle."""

    @property
    def n_features(self) -> int:
        """How many of the features its filter takes, which are the first."""
        return len(native.names(f"{self.FEATURES}_feature"))

    def _too_dense(self, hit: int) -> str:
        return f"hit {hit} has too many triplets"

    def filtered(self, layers: Layers, cut: float) -> np.ndarray:
        """Find the triplets whose logit is above `cut`, as an array of `heptrkx_triplet`."""
        further = self.table.features and self.table.features.struct()
        choice = {"filter": as_perceptron(layers), "features": further, "most": _MOST_AROUND_A_HIT}
        own = len(layers[0][0]) - (5 * further["count"] if further else 0)
        assert 0 < own <= len(native.names(f"{self.FEATURES}_feature"))
        return self._find(cut=cut, **choice)[0]

    def sampled(
        self, particle: np.ndarray, shares: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return [T, 3] these shares of the fake and true triplets, and the full count of each."""
        found, result = self._find(particle=particle.astype(np.int32), shares=list(shares))
        return found["hits"], np.array([result["fakes"], result["trues"]])

    def estimated_triplets(self, hits: int) -> int:
        """Estimate how many triplets there are, by searching around a sample of the `hits`."""
        noise, stride = np.full(hits, -1, np.int32), max(1, hits // _HITS_SAMPLED)
        return stride * int(self._find(particle=noise, passed_over=stride - 1)[1]["fakes"])

    def features_of(self, triplets: np.ndarray) -> np.ndarray:
        """Compute the filter's features for each of [T, 3] triplets."""
        out = np.empty((len(triplets), len(native.names(f"{self.FEATURES}_feature"))), np.float32)
        hits = np.ascontiguousarray(triplets, np.int32)
        native.call(f"{self.FEATURES}_features", self._event(), hits, len(hits), out)
        further = [self.table.features.of_triplets(hits)] if self.table.features else []
        return np.hstack([out[:, : self.n_features], *further])

    def _find(self, **choice: Any) -> tuple[np.ndarray, np.ndarray]:
        result, found = np.zeros((), native.struct("search_result")), None
        handle = self._start(choice, result)
        status = native.names("status")[result["status"]]
        if status == "no_memory":
            raise MemoryError("The search for triplets could not keep its results.")
        if status == "too_dense":
            raise InputError(self._too_dense(int(result["densest_hit"])))
        self.skipped = int(result["skipped"])
        try:
            found = np.empty(int(result["kept"]), native.struct("triplet"))
        finally:
            native.call("take_triplets", handle, found)
        return found, result
