"""The weight of each hit in the score of the TrackML challenge (arXiv:1904.06778)."""

from dataclasses import replace

import numpy as np

from heptrkx.data.hits.raw_event import RawEvent

# The weights along a track, from its first hit to its last. They are interpolated to its length.
_ALONG_THE_TRACK = (10, 8, 6, 5, 3, 3, 3, 5, 6)
_FEWEST_HITS, _MOST_HITS = 4, 20  # a shorter track weighs nothing, and so do any later hits
_PT_IN_GEV, _WEIGHT_AT_PT = (0.5, 3.0), (0.2, 1.0)


def with_official_weights(event: RawEvent) -> RawEvent:
    """Weigh the hits of an event that has true momenta and no weights of its own.

    A hit's weight is the product of one for its place on its track and one for its particle's pT.
    The weights of an event sum to 1.
    """
    hits, truth = event
    if truth is None or truth.weight is not None or "pt" not in truth.particles:
        return event
    particle = truth.particle_rows
    rows = np.flatnonzero(particle >= 0)
    along_the_beam = np.abs(hits.z[rows] - truth.particles["vz"][particle[rows]])
    rows = rows[np.lexsort((hits.r[rows], along_the_beam, particle[rows]))]
    owner = particle[rows]
    place = np.arange(len(rows)) - np.searchsorted(owner, owner)
    length = np.minimum(np.bincount(owner)[owner], _MOST_HITS)
    by_order = np.interp(
        place / np.maximum(length - 1, 1),
        np.linspace(0, 1, len(_ALONG_THE_TRACK)),
        _ALONG_THE_TRACK,
    )
    by_order *= place < _MOST_HITS
    by_order /= np.bincount(owner, by_order)[owner]
    by_pt = np.interp(np.nan_to_num(truth.particles["pt"][owner]), _PT_IN_GEV, _WEIGHT_AT_PT)
    weight = np.zeros(len(particle))
    weight[rows] = by_order * by_pt * (length >= _FEWEST_HITS)
    return RawEvent(hits, replace(truth, weight=weight / (weight.sum() or 1)))
