"""Matching one event's tracks to its particles. A track matches a particle when:

double_majority: over half of the track's hits are the particle's, and over half of its are in it.
atlas: over half of the track's hits are the particle's, as in acorn.
lhc: over three quarters of the track's hits are the particle's.
lhcb: at least 70% of the track's hits are the particle's.
perfect: they have the same hits.
"""

import math
from typing import NamedTuple

import numpy as np

from heptrkx.errors import InputError
from heptrkx.event.tracks import Tracks
from heptrkx.event.truth import Truth
from heptrkx.settings.sections import TrackSettings

MATCHINGS = ("double_majority", "atlas", "lhc", "perfect", "lhcb")


class Matches(NamedTuple):
    """M runs over MATCHINGS."""

    found: np.ndarray  # bool [M, P]: a track matches this particle
    fake: np.ndarray  # bool [M, T]: this track matches none
    duplicate: np.ndarray  # bool [M, T]: a particle that it matches has a better track
    majority: np.ndarray  # [T] the particle with most hits in each track, or -1
    score: float | None  # TrackML's

    def fakes(self, settings: TrackSettings) -> np.ndarray:
        """Mark the tracks that are fakes by `tracks.fake`. The impure are those of `atlas`."""
        return self.fake[MATCHINGS.index("atlas") if settings.fake == "impure" else 0]

    def are_of(self, particles: np.ndarray) -> np.ndarray:
        """Mark the tracks that have most of their hits from one of the marked particles."""
        return np.append(particles, False)[self.majority]


def targets_among(truth: Truth, settings: TrackSettings, at_any_pt: bool = False) -> np.ndarray:
    """Mark the particles that count in the efficiency."""
    is_target = truth.hit_counts("hits") >= settings.particle_min_hits
    if settings.particle_min_pt and not at_any_pt:
        if "pt" not in truth.particles:
            raise InputError(
                "has no true pT, which tracks.particle_min_pt needs. To count all particles: "
                "--set tracks.particle_min_pt=null"
            )
        is_target &= truth.column("pt") >= settings.particle_min_pt
    if settings.particle_max_eta:
        is_target &= np.abs(truth.column("eta")) <= settings.particle_max_eta
    return is_target


def match(tracks: Tracks, truth: Truth, is_target: np.ndarray) -> Matches:
    """Match by every rule. Where two particles tie for a track, a target gets it."""
    size, count, (entries, owner) = tracks.sizes, truth.n_particles, truth.links(tracks.hits)
    keys = tracks.track_rows[entries] * count + owner
    pairs, pair_of_hit, shared = np.unique(keys, return_inverse=True, return_counts=True)
    track, owners = np.divmod(pairs, max(count, 1))
    sizes, hits = size[track], truth.hit_counts("layer_hits")[owners]
    rules = (
        (2 * shared > sizes) & (2 * shared > hits),
        2 * shared > sizes,
        4 * shared > 3 * sizes,
        (shared == sizes) & (shared == hits),
        10 * shared >= 7 * sizes,
    )
    found = np.zeros((len(rules), count), bool)
    matched, is_further = np.zeros((2, len(rules), len(size)), bool)
    order = np.lexsort((~is_target[owners], -shared))
    for at, rule in enumerate(rules):
        rows = order[rule[order]]
        found[at, owners[rows]] = matched[at, track[rows]] = True
        is_further[at, track[np.delete(rows, np.unique(owners[rows], return_index=True)[1])]] = True
    majority = np.full(len(size), -1)
    with_signal, best = np.unique(track[order], return_index=True)
    majority[with_signal] = owners[order[best]]
    score, weight = None, truth.weight
    if weight is not None and (total := truth.particles.get("weight", weight).sum()) > 0:
        # The challenge counts a particle's hits on every layer.
        good = (2 * shared > sizes) & (2 * shared > truth.hit_counts("all_hits")[owners])
        score = math.fsum(weight[np.unique(tracks.hits[entries][good[pair_of_hit]])]) / float(total)
    return Matches(found, ~matched, is_further, majority, score)
