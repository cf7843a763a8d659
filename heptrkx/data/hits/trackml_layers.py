"""Where a detector's layers are, TrackML's above all, and which of them a segment may join."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from heptrkx.event import detector
from heptrkx.event.hits import Hits

Layer = tuple[int, int]  # (volume_id, layer_id)

FIELD_TESLA = 2.0
# A layer's number is its volume times this, plus its layer id, if both ids are below this.
_LAYER_BASE = 10_000
# Other ids are packed into the bits of a number from _WIDE on. Any that are too large even for
# that are first reduced by a prime.
_WIDE, _VOLUME_BITS, _LAYER_BITS = 1 << 61, 21, 41
_VOLUME_PRIME, _LAYER_PRIME = 2**20 - 3, 2**40 - 87

# Pixel detector, inner to outer. Radii and positions are in mm.
BARREL: list[Layer] = [(8, 2), (8, 4), (8, 6), (8, 8)]
LEFT_DISKS: list[Layer] = [(7, layer) for layer in range(14, 0, -2)]
RIGHT_DISKS: list[Layer] = [(9, layer) for layer in range(2, 16, 2)]
BARREL_RADII = (32.0, 72.0, 116.0, 172.0)
BARREL_HALF_LENGTH = 490.0
DISK_POSITIONS = (600.0, 700.0, 820.0, 960.0, 1100.0, 1300.0, 1500.0)
DISK_RADII = (30.0, 176.0)

PIXEL_PAIRS: list[tuple[Layer, Layer]] = [
    *pairwise(BARREL),
    *pairwise(LEFT_DISKS),
    *pairwise(RIGHT_DISKS),
    *((layer, disks[0]) for layer in BARREL for disks in (LEFT_DISKS, RIGHT_DISKS)),
]

# Strip detectors. Barrels: volume, half length, radii. Disks: left and right volume, radii.
_STRIP_BARRELS = ((13, 1085.0, (260.0, 360.0, 500.0, 660.0)), (17, 1085.0, (820.0, 1020.0)))
_STRIP_DISKS = ((12, 14, (240.0, 701.0)), (16, 18, (755.0, 1021.0)))
_STRIP_DISK_POSITIONS = (1220.0, 1500.0, 1800.0, 2150.0, 2550.0, 2950.0)


class Surface(NamedTuple):
    """A layer as a line in the r-z plane."""

    is_barrel: bool
    at: float  # a barrel's r, or a disk's z
    low: float  # where it starts and ends along the other axis
    high: float


def trackml_surfaces() -> dict[Layer, Surface]:
    found: dict[Layer, Surface] = {}
    for volume, half, radii in ((8, BARREL_HALF_LENGTH, BARREL_RADII), *_STRIP_BARRELS):
        found |= {(volume, 2 * at): Surface(True, r, -half, half) for at, r in enumerate(radii, 1)}
    for left, right, extent, positions in (
        (7, 9, DISK_RADII, DISK_POSITIONS),
        *((*strips, _STRIP_DISK_POSITIONS) for strips in _STRIP_DISKS),
    ):
        for at, z in enumerate(positions):
            found[left, 2 * (len(positions) - at)] = Surface(False, -z, *extent)
            found[right, 2 * at + 2] = Surface(False, z, *extent)
    return found


def surfaces_of(events: list[Hits]) -> dict[Layer, Surface]:
    """Outline each layer by its hits."""
    found, layer = {}, np.concatenate([hits.layer for hits in events])
    position = np.hstack([hits.position for hits in events])
    for number in np.unique(layer).tolist():
        r, _, z = position[:, layer == number]
        is_barrel = bool(np.ptp(z) > np.ptp(r))
        across, along = (r, z) if is_barrel else (z, r)
        found[layer_ids(number)] = Surface(is_barrel, np.median(across), along.min(), along.max())
    return found


def trackml_scale(hits: Hits, scales: Iterable[float]) -> float | None:
    """Which of the `scales` puts every layer of these hits where TrackML has that layer."""
    known, medians = trackml_surfaces(), []
    for number in np.unique(hits.layer).tolist():
        if (surface := known.get(layer_ids(number))) is None:
            return None
        across = hits.r if surface.is_barrel else hits.z
        medians.append(np.median(across[hits.layer == number]) / surface.at)
    return next((x for x in scales if np.allclose(np.multiply(medians, x), 1, atol=0.1)), None)


def trackml_layers() -> list[detector.Layer]:
    surfaces = sorted(trackml_surfaces().items())
    return [detector.Layer(layer_number(*ids), *surface[:2]) for ids, surface in surfaces]


def crossed_in_turn(surfaces: Mapping[Layer, Surface]) -> list[tuple[Layer, Layer]]:
    """The pairs of layers that straight tracks from the beam spot cross one after another."""
    pairs: dict[tuple[Layer, Layer], None] = {}
    for z0 in (-165.0, -55.0, 0.0, 55.0, 165.0):
        for slope in np.sinh(np.linspace(-4, 4, 800)).tolist():
            crossed = []
            for layer, (is_barrel, at, low, high) in surfaces.items():
                r = at if is_barrel else (at - z0) / slope
                if low < (z0 + r * slope if is_barrel else r) < high:
                    crossed.append((r, layer))
            for inner, outer in pairwise(layer for _, layer in sorted(crossed)):
                if (outer, inner) not in pairs:
                    pairs[inner, outer] = None
    return list(pairs)


def full_pairs() -> list[tuple[Layer, Layer]]:
    return list(dict.fromkeys([*PIXEL_PAIRS, *crossed_in_turn(trackml_surfaces())]))


def layer_number(volume_id: Any, layer_id: Any) -> Any:
    """Give a layer one number that is not negative, whatever its ids. Arrays work too."""
    volume, layer = np.asarray(volume_id, np.int64), np.asarray(layer_id, np.int64)
    number = volume * _LAYER_BASE + layer
    if not all(0 <= x.min(initial=0) <= x.max(initial=0) < _LAYER_BASE for x in (volume, layer)):
        is_usual = (np.minimum(volume, layer) >= 0) & (np.maximum(volume, layer) < _LAYER_BASE)
        high = np.fmod(volume, _VOLUME_PRIME) + (1 << _VOLUME_BITS - 1)
        low = np.fmod(layer, _LAYER_PRIME) + (1 << _LAYER_BITS - 1)
        number = np.where(is_usual, number, _WIDE + (high << _LAYER_BITS) + low)
    return number if number.ndim else int(number)


def layer_ids(number: int) -> Layer:
    """Return a volume id and a layer id that have this number."""
    if number < _WIDE:
        return divmod(int(number), _LAYER_BASE)
    high, low = divmod(int(number) - _WIDE, 1 << _LAYER_BITS)
    return high - (1 << _VOLUME_BITS - 1), low - (1 << _LAYER_BITS - 1)


def numbered(pairs: list[tuple[Layer, Layer]]) -> list[tuple[int, int]]:
    return [(layer_number(*inner), layer_number(*outer)) for inner, outer in pairs]


def bending_radius(pt: Any, tesla: float = FIELD_TESLA) -> Any:
    """In mm, of a particle of unit charge and `pt` GeV. Arrays work too."""
    return pt * 1000 / (0.299792458 * tesla)
