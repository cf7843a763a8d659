"""The field of TrackML's coil, as the sum of the fields of its turns.

ACTS's own SolenoidBField is not used: in pyacts 48 it is 5% too weak at r = 300 mm in the central
plane, and its radial part is several times what a field without sources can have.
"""

import numpy as np

from heptrkx.data.hits.trackml_layers import FIELD_TESLA
from heptrkx.event.current_loop import loop_field

# In mm, fitted to the bending of the tracks of TrackML's events 1002 and 1004. Its coil is not
# centred on the detector, which changes the bending of forward tracks by tens of percent.
_RADIUS, _LENGTH, _CENTRE = 1310.0, 5200.0, np.array([-148.0, -148.0, -148.0])
_TURNS = (np.arange(100) - 49.5) * _LENGTH / 100
_CLEARANCE = 60.0  # mm from the windings, within which the field is taken to stay the same


def field_map() -> np.ndarray:
    """Rows of x, y and z in mm, and the field's parts along those in tesla."""
    across = np.arange(-1100.0, 1101, 100)
    grid = np.meshgrid(across, across, np.arange(-3200.0, 3201, 50), indexing="ij")
    points = np.reshape(grid, (3, -1)).T  # z runs fastest
    x, y, z = (points - _CENTRE).T
    r = np.hypot(x, y)
    radial, along = coil_field(np.minimum(r, _RADIUS - _CLEARANCE), z)
    return np.column_stack([points, radial * x / r, radial * y / r, along])


def coil_field(r: np.ndarray, z: np.ndarray) -> np.ndarray:
    """[2, N] its parts along r and z in tesla, at these places from the coil's centre."""
    strength = FIELD_TESLA / loop_field(_RADIUS, 0 * _TURNS, _TURNS)[1].sum()
    return strength * sum(np.array(loop_field(_RADIUS, r, z - turn)) for turn in _TURNS)
