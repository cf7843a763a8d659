"""What the track fit knows of a detector: its field, its material and its resolutions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from heptrkx.event.geometry import Vector

Shape = Literal["barrel", "disk", "cloud", "tube"]
# An `unknown` field bends tracks, but its strength is only a guess. An `absent` one is 0.
Source = Literal["fitted", "given", "unknown", "absent"]

BENDING = 0.299792458e-3  # radians a mm, at 1 GeV across 1 T
EVERY_SECTOR = 2**32 - 1
PASSIVE = -2  # the layer of a surface that has no sensors


@dataclass(frozen=True, eq=False)
class Field:
    """A magnetic field on a grid in r and z, which starts at r = 0."""

    tesla: np.ndarray  # [R, Z, 4] its parts along r, z, x and y
    source: Source
    r_step: float = 1.0
    z_first: float = 0.0
    z_step: float = 1.0
    centre: Sequence[float] = (0.0, 0.0)  # the x and y of the grid's axis
    has_sign: bool = True  # False if it was fitted to particles of unknown charge

    @classmethod
    def uniform(cls, vector: Sequence[float], source: Source) -> "Field":
        x, y, z = vector
        return cls(np.tile([0.0, z, x, y], (2, 2, 1)), source if any(vector) else "absent")

    @property
    def gives_momentum(self) -> bool:
        return self.source in ("fitted", "given")

    @property
    def peak(self) -> float:
        """The greatest strength on its axis."""
        return float(np.linalg.norm(self._strongest))

    def scaled(self, factor: float) -> "Field":
        return replace(self, tesla=self.tesla * factor)

    @property
    def strength(self) -> float:
        """The peak, with the sign of a field along the beam; or NaN if the field is unknown."""
        sign = np.sign(self._strongest[1]) if self._is_along_the_beam else 1
        return np.nan if self.source == "unknown" else round(float(sign * self.peak), 3)

    def __str__(self) -> str:
        if not self.gives_momentum:
            return "none" if self.source == "absent" else "unknown"
        way = "along" if self._is_along_the_beam else "across"
        shape = "uniform" if (self.tesla == self.tesla[0, 0]).all() else "not uniform"
        origin = "as given" if self.source == "given" else "as fitted in training"
        return f"{self.strength:.3g} T {way} the beam, {shape}, {origin}"

    def statement(self) -> str:
        """Say what the fit assumes, and why any of its columns are empty."""
        remedy = "To give the field, in tesla or as a map: --set tracks.field=2"
        if self.source == "absent":
            return "there is no field, so tracks are fitted as straight lines and have no momentum"
        if self.source == "unknown":
            return (
                "the field is unknown, since the run has had no true momenta to fit it to, so "
                f"qop, pt and charge are empty. {remedy}"
            )
        if not self.has_sign:
            return (
                f"momenta assume a field of {self}. Its sign is unknown, since training had no "
                f"true charges, so qop and charge are empty. {remedy}"
            )
        return f"momenta assume a field of {self}"

    @property
    def _strongest(self) -> np.ndarray:
        return self.tesla[0, np.linalg.norm(self.tesla[0], axis=1).argmax()]

    @property
    def _is_along_the_beam(self) -> bool:
        return bool(abs(self._strongest[1]) >= np.hypot(*self._strongest[2:]))


class Surface(NamedTuple):
    """A layer, or passive material. `heptrkx_surface` describes the fields."""

    layer: int  # as in Hits, or PASSIVE
    shape: Shape
    at: float
    low: float
    high: float
    sectors: int = EVERY_SECTOR
    thickness: float = 0.0
    sigma_u: float = 0.0
    sigma_v: float = 0.0
    sigma_head_on: float = 0.0
    modules: Sequence[Vector] = ()  # their centres, on a disk whose strips are not radial
    extents: Sequence[tuple[float, float]] = ()  # in r, of each sector of a disk that lacks some


@dataclass(frozen=True, eq=False)
class Calibration:
    """The surfaces and the field are in the frame of `origin` and `axes`, as in a Geometry."""

    surfaces: Sequence[Surface]
    field: Field
    energy_loss: float = 0.0  # GeV a radiation length
    origin: Vector = (0.0, 0.0, 0.0)
    axes: Sequence[Vector] = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))

    def local(self, points: np.ndarray) -> np.ndarray:
        """Convert [N, 3] x, y and z to the detector's frame."""
        return (points - self.origin) @ np.transpose(self.axes)

    def with_field(self, field: Field) -> "Calibration":
        """Material that was fitted in a guessed field is only known relative to that field."""
        surfaces = self.surfaces
        if self.field.source == "unknown" and field.peak:
            factor = (field.peak / self.field.peak) ** 2
            surfaces = [x._replace(thickness=x.thickness * factor) for x in surfaces]
        return replace(self, surfaces=surfaces, field=field)

    def to_json(self) -> dict[str, Any]:
        saved = vars(self) | {"surfaces": [each._asdict() for each in self.surfaces]}
        return saved | {"field": vars(self.field) | {"tesla": self.field.tesla.round(5).tolist()}}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Calibration":
        tesla = np.array(saved["field"]["tesla"], float)
        if tesla.ndim != 3 or tesla.shape[2] != 4:
            raise ValueError(f"its field has the shape {tesla.shape}")
        return cls(
            [Surface(**each) for each in saved["surfaces"]],
            Field(**saved["field"] | {"tesla": tesla}),
            *(saved[key] for key in ("energy_loss", "origin", "axes")),
        )
