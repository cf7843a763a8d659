"""The true pairs and triplets of an event's particles. Only fitting and evaluation use these."""

import numpy as np

from heptrkx.construction.segments import true_segments
from heptrkx.construction.triplets.kernel import Search
from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.indexing import chained

_MOST_HITS = 100  # of a particle; the pairs among more would take long, and are of no track


def segments_of(event: RawEvent, wanted: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """[2, S] between layers that are crossed in turn, for these particles and these hits."""
    assert event.particles is not None
    particle = event.particle_rows()
    particle[~(np.append(wanted, False)[particle] & usable)] = -1
    return true_segments(event.hits, particle, event.particles["vz"])


def surviving_links(search: Search, particle: np.ndarray) -> list[np.ndarray]:
    """[2, E] pairs of a particle's hits that this pass has left after each of WINDOW_STAGES."""
    hits, windows, position = search.hits, search.windows, search.hits.position
    rows = np.flatnonzero(search.usable & (particle >= 0))
    rows = rows[np.bincount(particle[rows])[particle[rows]] <= _MOST_HITS]
    pairs = chained(np.stack([rows, particle[rows]]), np.stack([particle[rows], rows]))[[0, 2]]
    paired = pairs[:, windows.paired(len(hits.rarity))[tuple(hits.layer[pairs])]]
    as_either = [windows.passed_by(position[:, paired], hits.layer[end]) for end in paired]
    within = paired[:, np.any(as_either, axis=0)]
    triplets = chained(within, within)
    triplets = triplets[:, windows.passed_by(position[:, triplets], hits.layer[triplets[1]])]
    return [paired, within, np.hstack([triplets[:2], triplets[1:]])]
