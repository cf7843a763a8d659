"""Where hits are, in the coordinates of a cylinder around the beam."""

from typing import NamedTuple

import numpy as np


class Hits(NamedTuple):
    r: np.ndarray  # [N] mm
    phi: np.ndarray  # [N] radians, in [-pi, pi]
    z: np.ndarray  # [N] mm
    layer: np.ndarray  # [N] the numbers that the layer pairs use


def wrap(angle: np.ndarray) -> np.ndarray:
    """Into [-pi, pi]."""
    return angle - 2 * np.pi * np.round(angle / (2 * np.pi))


def pseudorapidity(r: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.arcsinh(z / np.maximum(r, 1e-6))
