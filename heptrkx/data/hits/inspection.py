"""Counts and ranges of raw hits, and whether their units look right."""

from collections import Counter
from typing import Any

import numpy as np

from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.hits.reading import RawData
from heptrkx.data.hits.trackml_layers import layer_ids
from heptrkx.data.hits.units import units_problem
from heptrkx.data.messages import Message, counted, held_messages, tell
from heptrkx.data.sizes import spread
from heptrkx.errors import InputError
from heptrkx.event.graph import NOISE
from heptrkx.settings.data import DataSettings
from heptrkx.system.progress import progress


def describe_raw(raw: RawData, settings: DataSettings) -> dict[str, Any]:
    total, skipped, by_file = _Totals(), [], list[list[Message]]()
    for source in progress(raw.inputs, "reading", "file"):
        own = _Totals()
        try:
            with held_messages() as held:
                for event in raw.read(source, settings):
                    own.add(event, settings)
            if not own.sizes:
                raise InputError(f"{source.path}: holds no events")
        except InputError as error:
            if not settings.skip_bad:
                raise
            skipped.append(str(error))
        else:
            total.merge(own)
            by_file.append(held)
    if not total.sizes:
        raise InputError(f"every input was skipped; the first: {skipped[0]}")
    tell({"messages": counted(by_file), "skipped": skipped})
    return {"format": raw.format} | total.figures() | {"skipped": skipped}


class _Totals:
    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._counts: Counter[str] = Counter()
        self._layers: set[int] = set()
        self._low, self._high = np.full(3, np.inf), np.full(3, -np.inf)
        self._problem: str | None = None

    def add(self, event: RawEvent, settings: DataSettings) -> None:
        (hits, truth), position = event, event.hits.position
        self.sizes.append(len(hits))
        self._counts.update(hits_without_position=hits.unplaced)
        self._low = np.minimum(self._low, position.min(axis=1, initial=np.inf))
        self._high = np.maximum(self._high, position.max(axis=1, initial=-np.inf))
        if hits.has_layers:
            self._layers.update(np.unique(hits.layer).tolist())
        if truth:
            self._counts.update(
                labelled_events=1,
                particles=truth.n_particles,
                particles_with_hits=int((truth.hit_counts() > 0).sum()),
                noise_hits=int((truth.particle_id == NOISE).sum()),
            )
        if not self._problem and (problem := units_problem(event, settings)):
            self._problem = f"{hits.name}: {problem}"

    def merge(self, other: "_Totals") -> None:
        self.sizes += other.sizes
        self._counts.update(other._counts)
        self._layers |= other._layers
        self._low = np.minimum(self._low, other._low)
        self._high = np.maximum(self._high, other._high)
        self._problem = self._problem or other._problem

    def figures(self) -> dict[str, Any]:
        labelled = self._counts["labelled_events"]
        of_truth = ("particles", "particles_with_hits", "noise_hits")
        ends = zip(("r", "phi", "z"), self._low.tolist(), self._high.tolist(), strict=True)
        return {
            "events": len(self.sizes),
            "hits": sum(self.sizes),
            **{name: self._counts[name] if labelled else None for name in of_truth},
            "hits_without_position": self._counts["hits_without_position"],
            "labelled_events": labelled,
            "hits_per_event": spread(np.array(self.sizes)),
            "layers": len(self._layers),
            "volumes": sorted({layer_ids(layer)[0] for layer in self._layers}),
            "ranges": {name: {"min": low, "max": high} for name, low, high in ends if low <= high},
            "coordinates_problem": self._problem,
        }
