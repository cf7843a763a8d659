"""Joining hits on paired layers into candidate segments, through windows in sorted phi."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heptrkx.errors import InputError
from heptrkx.event.geometry import wrap
from heptrkx.event.graph import MAX_EDGES
from heptrkx.event.hits import Hits

_CHUNK = 1 << 19  # candidates tested at once


@dataclass(frozen=True)
class Cuts:
    phi_slope: float  # largest |dphi / dr|, in radians a mm
    z0: float  # largest |z| in mm at which the segment's line meets the beam
    length: float | None = None  # in mm. Given one, segments also have to run to a larger r.

    def passes(self, hits: Hits, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        r, z = hits.r[senders], hits.z[senders]
        dr, dz = hits.r[receivers] - r, hits.z[receivers] - z
        dphi = wrap(hits.phi[receivers] - hits.phi[senders])
        # Both cuts are multiplied through by dr, which may be zero.
        kept = np.abs(dphi) <= self.phi_slope * np.abs(dr)
        kept &= np.abs(z * dr - r * dz) <= self.z0 * np.abs(dr)
        if self.length is not None:
            kept &= (dr > 0) & (dr**2 + dz**2 + r * (r + dr) * dphi**2 <= self.length**2)
        return kept


class _Windows(NamedTuple):
    """Sender i may join `candidates[start[i] : start[i] + length[i]]`."""

    senders: np.ndarray
    candidates: np.ndarray
    start: np.ndarray
    length: np.ndarray


def connect(hits: Hits, pairs: Sequence[Sequence[int]], cuts: Cuts) -> np.ndarray:
    """Return [2, E] senders and receivers: the pairs on paired layers that pass the cuts."""
    found, count = [np.empty((2, 0), np.int32)], 0
    for windows in _windows(hits, pairs, cuts):
        ends = np.cumsum(windows.length)
        for first in range(0, int(ends[-1]), _CHUNK):
            picks = np.arange(first, min(first + _CHUNK, ends[-1]))
            found.append(_test(hits, windows, picks, cuts))
            count += found[-1].shape[1]
            if count > MAX_EDGES:
                raise InputError(
                    f"the cuts leave more than {MAX_EDGES:,} edges. Tighten them, for example: "
                    f"--set build.z0_max={cuts.z0 / 10:g}"
                )
    return np.concatenate(found, axis=1)


def connect_some(
    hits: Hits, pairs: Sequence[Sequence[int]], cuts: Cuts, most: int, rng: np.random.Generator
) -> np.ndarray:
    """Connect as above, but sample about `most` edges evenly if there would be more."""
    every = list(_windows(hits, pairs, cuts))
    totals = [int(windows.length.sum()) for windows in every]

    def sample(share: float) -> np.ndarray:
        found = [np.empty((2, 0), np.int32)]
        for windows, total in zip(every, totals, strict=True):
            picks = rng.choice(total, rng.binomial(total, share), replace=False, shuffle=False)
            found.append(_test(hits, windows, np.sort(picks), cuts))
        return np.concatenate(found, axis=1)

    trial = min(1.0, most / max(sum(totals), 1))
    edges = sample(trial)  # measures what share of the candidates pass
    return edges if trial == 1 else sample(min(1.0, trial * most / max(edges.shape[1], 1)))


def _test(hits: Hits, windows: _Windows, picks: np.ndarray, cuts: Cuts) -> np.ndarray:
    """Return the edges among `picks`, which number the candidates of all windows end to end."""
    ends = np.cumsum(windows.length)
    which = np.searchsorted(ends, picks, side="right")
    senders = windows.senders[which]
    receivers = windows.candidates[picks + (windows.start + windows.length - ends)[which]]
    keep = cuts.passes(hits, senders, receivers)
    return np.stack([senders[keep], receivers[keep]]).astype(np.int32)


def _windows(hits: Hits, pairs: Sequence[Sequence[int]], cuts: Cuts) -> Iterator[_Windows]:
    order = np.lexsort((hits.phi, hits.layer))
    layers, starts = np.unique(hits.layer[order], return_index=True)
    on_layer = dict(zip(layers.tolist(), np.split(order, starts[1:]), strict=False))
    for inner, outer in pairs:
        if inner not in on_layer or outer not in on_layer:
            continue
        senders = on_layer[inner]
        r, phi = hits.r[senders], hits.phi[senders]
        for ring in _rings(hits, on_layer[outer]):
            low, high = hits.r[ring].min(), hits.r[ring].max()
            reach = cuts.phi_slope * np.maximum(np.abs(high - r), np.abs(low - r)) + 1e-9
            # Three turns of the circle make a window across phi = ±pi like any other.
            turns = np.concatenate([hits.phi[ring] + 2 * np.pi * turn for turn in (-1, 0, 1)])
            start = np.searchsorted(turns, phi - np.minimum(reach, np.pi + 1e-9))
            count = np.searchsorted(turns, phi + reach, side="right") - start
            if cuts.length is not None:
                count[(r >= high) | (r + cuts.length < low)] = 0
            yield _Windows(senders, np.tile(ring, 3), start, np.minimum(count, len(ring)))


def _rings(hits: Hits, layer: np.ndarray, width: float = 20.0) -> list[np.ndarray]:
    """Cut a layer into bands of r, each still sorted by phi, so windows on a disk stay tight."""
    band = (hits.r[layer] - hits.r[layer].min()) // width
    return [layer[band == value] for value in np.unique(band)]
