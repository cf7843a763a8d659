"""Matching one event's tracks to its particles. A track matches a particle when:

double_majority: over half of the track's hits are the particle's, and over half of its are in it.
atlas: over half of the track's hits are the particle's, as in acorn.
lhc: over three quarters of the track's hits are the particle's.
perfect: they have the same hits.
"""

from typing import NamedTuple

import numpy as np

from heptrkx.tracking.particles import Particles

MATCHINGS = ("double_majority", "atlas", "lhc", "perfect")


class Matches(NamedTuple):
    """M runs over MATCHINGS."""

    found: np.ndarray  # bool [M, P]: a track matches this particle
    fake: np.ndarray  # bool [M, T]: this track matches none
    duplicate: np.ndarray  # bool [M, T]: the particle that it matches has a better track
    majority: np.ndarray  # [T] the particle with most hits in each track, or -1
    score: float | None  # TrackML's
    impure: np.ndarray  # bool [T]: no particle gave this track over half of its hits


def match(track: np.ndarray, particles: Particles) -> Matches:
    """`track` [N] has ids from 0, or -1."""
    size, count = np.bincount(track[track >= 0]), len(particles.hits)
    both = (track >= 0) & (particles.of_hit >= 0)
    keys = track[both].astype(np.int64) * count + particles.of_hit[both]
    pairs, pair_of_hit, shared = np.unique(keys, return_inverse=True, return_counts=True)
    tracks, owners = np.divmod(pairs, max(count, 1))
    sizes, hits = size[tracks], particles.hits[owners]
    rules = (
        (2 * shared > sizes) & (2 * shared > hits),
        2 * shared > sizes,
        4 * shared > 3 * sizes,
        (shared == sizes) & (shared == hits),
    )
    found = np.zeros((len(rules), count), bool)
    matched, first = np.zeros((2, len(rules), len(size)), bool)
    # Where particles tie, a track is put down to a reconstructable one, so that it is scored.
    order = np.lexsort((~particles.reconstructable[owners], -shared))
    for at, rule in enumerate(rules):
        rows = order[rule[order]]
        found[at, owners[rows]] = matched[at, tracks[rows]] = True
        first[at, tracks[rows[np.unique(owners[rows], return_index=True)[1]]]] = True
    majority = np.full(len(size), -1)
    with_signal, best = np.unique(tracks[order], return_index=True)
    majority[with_signal] = owners[order[best]]
    score = None
    if particles.weight is not None:  # the challenge counts a particle's hits on every layer
        good = (2 * shared > sizes) & (2 * shared > particles.all_hits[owners])
        score = float(particles.weight[both][good[pair_of_hit]].sum())
    impure = ~matched[MATCHINGS.index("atlas")]
    return Matches(found, ~matched, matched & ~first, majority, score, impure)
