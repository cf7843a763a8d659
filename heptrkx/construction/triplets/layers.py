"""What is learned of the detector: where its layers are, how tracks cross them, and clusters."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heptrkx.data.hits.detector import layer_ids
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.indexing import rows_of
from heptrkx.errors import InputError

ON_THE_BEAM = 0.01  # mm. A hit with a smaller r has no phi to speak of, and is joined to nothing.
_ASTRAY = 0.15  # of its layer's r or z: how far off a hit may lie
_ENOUGH_HITS = 20  # to say anything of an event as a whole
_OTHER_CHARGE = 0.35  # in the logarithm


class Layer(NamedTuple):
    number: int  # as in Hits
    is_barrel: bool
    at: float  # a barrel's r, or a disk's z
    charge: float = 0.0  # of a cluster from a track along the sensor's normal; 0 without cells
    cells_per_slope: float = 0.0  # what a slope against the normal adds to a cluster's length


@dataclasses.dataclass(frozen=True)
class Layers:
    each: list[Layer]
    # [inner, outer, share]: places in `each`, and the share of true segments that go that way
    steps: list[tuple[int, int, float]]
    low_charge: float | None = None  # as `low_charge_of` gave it in training

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Layers":
        steps = [(inner, outer, share) for inner, outer, share in saved["steps"]]
        return cls([Layer(*layer) for layer in saved["each"]], steps, saved["low_charge"])

    def column(self, name: str) -> np.ndarray:
        return np.array([getattr(layer, name) for layer in self.each])

    def places(self, event: RawEvent) -> np.ndarray:
        """Each hit's place in `each`, or -1."""
        return rows_of(event.hits.layer, self.column("number"))

    def rarity(self) -> np.ndarray:
        """[L, L] from 0 for the commonest steps to about 2 for those that hardly occur."""
        shares = np.zeros((len(self.each),) * 2)
        for inner, outer, share in self.steps:
            shares[inner, outer] = share
        return (-np.log10(10 * shares + 1e-4) / 2).astype(np.float32)

    def low_charge_of(self, event: RawEvent) -> float | None:
        """The lowest tenth of the clusters end here, in the log of their layers' `charge`. Those
        are from tracks along the normal, so it tells the cells' units without any truth."""
        if event.clusters is None:
            return None
        usual = np.append(self.column("charge"), 0)[self.places(event)]
        known = (usual > 0) & (event.clusters[:, 2] > 0)
        if known.sum() < _ENOUGH_HITS * 50:
            return None
        return float(np.quantile(np.log(event.clusters[known, 2] / usual[known]), 0.1))

    def remarks(self, event: RawEvent) -> list[str]:
        """Refuses hits of another detector, and says how these differ from those of training."""
        if not event.has_layers:
            raise InputError(
                "its hits have no layer ids, which build.method=triplets needs. Name their "
                "column: --set data.columns.layer_id=NAME"
            )
        places, (r, _, z, _), remarks = self.places(event), event.hits, []
        known = (places >= 0) & (r > ON_THE_BEAM)
        if len(r) >= _ENOUGH_HITS and not (places >= 0).any():
            raise InputError(
                f"none of its {len(r):,} hits is on a layer that the model was trained on, which "
                f"are in volume(s) {_listed([layer_ids(x.number)[0] for x in self.each])}"
            )
        at = self.column("at")[places[known]]
        found = np.where(self.column("is_barrel")[places[known]], r[known], z[known])
        astray = np.abs(found - at) > _ASTRAY * np.abs(at)
        if len(at) >= _ENOUGH_HITS and astray.mean() > 0.5:
            raise InputError(
                f"{astray.mean():.0%} of its hits are not where the layers with their ids were in "
                f"training, such as one at {found[astray][0]:.4g} mm and not {at[astray][0]:.4g}. "
                "So they are of another detector, or in other units (data.units.length)."
            )
        if astray.sum() > max(_ENOUGH_HITS, 0.02 * len(at)):
            remarks.append("some hits are not where the layers with their ids were in training")
        if self.low_charge is not None and len(at) >= _ENOUGH_HITS:
            if event.clusters is None or not event.clusters.any():
                remarks.append("there are no cells, so a few more tracks are lost than with them")
            elif not self.suits_cells_of(event):
                remarks.append("the cells' values are unlike those of training, so they go unused")
        return remarks

    def suits_cells_of(self, event: RawEvent) -> bool:
        if event.clusters is None or self.low_charge is None:
            return False
        own = self.low_charge_of(event)
        return own is None or abs(own - self.low_charge) < _OTHER_CHARGE


def _listed(numbers: Sequence[int] | np.ndarray) -> str:
    return ", ".join(map(str, np.unique(numbers)))
