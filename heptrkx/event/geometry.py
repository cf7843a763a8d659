"""Coordinates around the beam, and the frame that is fitted to tracks in any other detector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Vector = tuple[float, float, float]
Order = Literal["axis", "radius", "distance"]

SHORT = 0.15  # of the usual step: two hits of a track that are so near are on overlapping modules


@dataclass(frozen=True)
class Geometry:
    """A fitted frame of coordinates u, v and w, with w along the line that tracks come from."""

    origin: Vector  # x, y and z in mm
    axes: tuple[Vector, Vector, Vector]  # the directions of u, v and w, in x, y and z
    field: Vector  # the direction along which tracks bend least, in u, v and w
    order: Order  # what rises or falls along a track: w, the distance from the axis or the origin
    symmetric: bool  # whether every direction around the axis is alike
    step: float  # mm between two hits of a track, typically
    width: float  # mm from the axis, likewise
    reach: float  # mm along it, likewise

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Geometry":
        vectors: dict[str, Any] = {key: tuple(saved[key]) for key in ("origin", "field")}
        vectors["axes"] = tuple(map(tuple, saved["axes"]))
        return cls(**{**saved, **vectors})

    @property
    def short_step(self) -> float:
        return SHORT * self.step

    def local(self, position: np.ndarray) -> np.ndarray:
        """Convert [3, N] r, phi and z to [N, 3] u, v and w."""
        offset = cartesian(position) - self.origin
        return np.stack([(offset * axis).sum(axis=1) for axis in self.axes], axis=1)

    def depth(self, local: np.ndarray) -> np.ndarray:
        """Return [N] the coordinate that rises or falls along every track."""
        return depth_of(local, self.order)

    def __str__(self) -> str:
        order = {
            "axis": "their place along that line",
            "radius": "their distance from that line",
            "distance": "their distance from that point",
        }[self.order]
        point = ", ".join(f"{round(x, 1) + 0:g}" for x in self.origin)
        field = np.array(self.field) @ self.axes
        bending = "" if self.field == (0, 0, 1) else f" They bend least along {_named(field)}."
        alike = "Every" if self.symmetric else "Not every"
        return (
            f"tracks come from a line along {_named(np.array(self.axes[2]))} through ({point}) mm, "
            f"and their hits are ordered by {order}.{bending} {alike} direction around it is alike."
        )


def wrap(angle: np.ndarray) -> np.ndarray:
    """Bring angles into [-pi, pi]."""
    return angle - 2 * np.pi * np.round(angle / (2 * np.pi))


def pseudorapidity(r: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.arcsinh(z / np.maximum(r, 1e-6))


def cartesian(position: np.ndarray) -> np.ndarray:
    """Convert [3, N] r, phi and z to [N, 3] x, y and z."""
    r, phi, z = np.asarray(position, float)
    return np.stack([r * np.cos(phi), r * np.sin(phi), z], axis=-1)


def depth_of(local: np.ndarray, order: Order) -> np.ndarray:
    if order == "axis":
        return local[..., 2]
    return np.linalg.norm(local[..., : 2 if order == "radius" else 3], axis=-1)


def _named(direction: np.ndarray) -> str:
    if np.abs(direction).max() > 1 - 1e-9:
        return "xyz"[np.abs(direction).argmax()]
    return f"({', '.join(f'{round(x, 3) + 0:g}' for x in direction)})"
