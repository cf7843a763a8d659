"""The layers of the TrackML detector, and which of them a segment may join."""

from itertools import pairwise
from typing import Any

import numpy as np

Layer = tuple[int, int]  # (volume_id, layer_id)

FIELD_TESLA = 2.0
LAYER_BASE = 10_000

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


def full_pairs() -> list[tuple[Layer, Layer]]:
    """The pixel pairs, and all that straight tracks from the beam spot cross one after another."""
    barrels = [
        (layer, r, BARREL_HALF_LENGTH) for layer, r in zip(BARREL, BARREL_RADII, strict=True)
    ]
    for volume, half, radii in _STRIP_BARRELS:
        barrels += [((volume, 2 * at), r, half) for at, r in enumerate(radii, 1)]
    disks = []
    for left, right, extent, positions in (
        (7, 9, DISK_RADII, DISK_POSITIONS),
        *((*strips, _STRIP_DISK_POSITIONS) for strips in _STRIP_DISKS),
    ):
        for at, z in enumerate(positions):
            disks += [
                ((left, 2 * (len(positions) - at)), -z, extent),
                ((right, 2 * at + 2), z, extent),
            ]
    pairs = dict.fromkeys(PIXEL_PAIRS)
    for z0 in (-165.0, -55.0, 0.0, 55.0, 165.0):
        for slope in np.sinh(np.linspace(-4, 4, 800)).tolist():
            crossed = [(r, layer) for layer, r, half in barrels if abs(z0 + r * slope) < half]
            crossed += [
                (r, layer)
                for layer, z, (low, high) in disks
                if low < (r := (z - z0) / slope) < high
            ]
            pairs |= dict.fromkeys(pairwise(layer for _, layer in sorted(crossed)))
    return list(pairs)


def layer_number(volume_id: Any, layer_id: Any) -> Any:
    """One number for a layer, or an array of them."""
    return volume_id * LAYER_BASE + layer_id


def numbered(pairs: list[tuple[Layer, Layer]]) -> list[tuple[int, int]]:
    return [(layer_number(*inner), layer_number(*outer)) for inner, outer in pairs]


def bending_radius(pt: Any, tesla: float = FIELD_TESLA) -> Any:
    """In mm, of a particle of unit charge and `pt` GeV. Arrays work too."""
    return pt * 1000 / (0.299792458 * tesla)
