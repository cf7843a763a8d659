"""The magnetic field of a circular current around the z axis."""

import numpy as np
from scipy.special import ellipe, ellipk


def loop_field(radius: float, r: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return its parts along r and z, for a loop in the plane z = 0 with 1 at its centre."""
    far, near = (radius + r) ** 2 + z**2, (radius - r) ** 2 + z**2
    k, e = (integral(4 * radius * r / far) for integral in (ellipk, ellipe))
    along = k + e * (radius**2 - r**2 - z**2) / near
    radial = (e * (radius**2 + r**2 + z**2) / near - k) * z / np.maximum(r, 1e-3 * radius)
    scale = radius / (np.pi * np.sqrt(far))
    return radial * scale, along * scale
