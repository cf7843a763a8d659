"""The efficiency that is left after each stage, from the layer pairs to the finished tracks.

A particle is left if true links still join over half of its hits, and enough of them for a track.
"""

from typing import Any

import numpy as np

from heptrkx.construction.stages import PROMPT, STAGES, largest_pieces
from heptrkx.tracking.particles import Particles

_ORDER = (*STAGES, "graph", "network", "tracks")


class Losses:
    def __init__(self, min_hits: int) -> None:
        self._min_hits = min_hits
        # [stage, (all, prompt), (left, particles)]
        self._counts = np.zeros((len(_ORDER), 2, 2), np.int64)

    def add(
        self, particles: Particles, ends: np.ndarray, above: np.ndarray, found: np.ndarray
    ) -> None:
        """`above` marks the edges over the cut, and `found` the particles that a track matches."""
        if not particles.from_table:  # what construction lost is then unknown
            return
        joined = dict(particles.joined_after)
        for stage, links in (("graph", ends), ("network", ends[:, above])):
            joined[stage] = largest_pieces(links, particles.of_hit, len(found))
        left = {k: (2 * v > particles.hits) & (v >= self._min_hits) for k, v in joined.items()}
        wanted = particles.reconstructable
        prompt = wanted & (particles.vr is not None and particles.vr <= PROMPT)
        for stage, own in (left | {"tracks": found}).items():
            self._counts[_ORDER.index(stage)] += [[own[x].sum(), x.sum()] for x in (wanted, prompt)]

    def merge(self, other: "Losses") -> None:
        self._counts += other._counts

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "stage": stage,
                "efficiency": left / every,
                "prompt_efficiency": prompt_left / prompt if prompt else None,
            }
            for stage, ((left, every), (prompt_left, prompt)) in zip(
                _ORDER, self._counts.tolist(), strict=True
            )
            if every
        ]
