"""The field of TrackML's coil, as the sum of the fields of its turns.

ACTS's own SolenoidBField is not used: in pyacts 48 it is 5% too weak at r = 300 mm in the central
plane, and its radial part is several times what a field without sources can have.
"""

import numpy as np

from heptrkx.data.hits.trackml_layers import FIELD_TESLA
from heptrkx.event.current_loop import loop_field

_RADIUS, _LENGTH = 1200.0, 5500.0  # mm, fitted to the bending of TrackML's tracks
_TURNS = np.linspace(-_LENGTH / 2, _LENGTH / 2, 200)


def field_map() -> np.ndarray:
    """Rows of r and z in mm, and the field's radial part and its part along z in tesla."""
    grid = np.meshgrid(np.arange(0, 1151, 50), np.arange(-3400, 3401, 50))  # r runs fastest
    r, z = (each.ravel().astype(float) for each in grid)
    strength = FIELD_TESLA / _of_all_turns(np.zeros(1), np.zeros(1))[1]
    return np.stack([r, z, *(_of_all_turns(r, z) * strength)], axis=1)


def _of_all_turns(r: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.sum(loop_field(_RADIUS, r[:, None], z[:, None] - _TURNS), axis=2)
