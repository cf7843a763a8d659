"""The arithmetic on hits' positions that comes before any model, in every engine."""

from heptrkx.engines.block import Tensor, Tensors
from heptrkx.event.geometry import Geometry
from heptrkx.event.graph import Cartesian, Coordinates, Frame, Signature
from heptrkx.programs.formulas import atan2, cos, sin, sqrt

_STANDARD = Coordinates()


def standard_signature(signature: Signature) -> Signature:
    """What is left for the architecture to read."""
    if not (signature.standard_units and signature.coordinates):
        return signature
    return signature._replace(coordinates=Coordinates(*signature.coordinates.columns))


def in_standard_units(columns: Tensors, signature: Signature) -> list[Tensor]:
    """The columns of the nodes, with positions as the standard signature has them."""
    frame, columns = signature.coordinates, list(columns)
    if frame is None or standard_signature(signature) == signature:
        return columns
    values, scales = [columns[at] for at in frame.columns], frame.scales
    if isinstance(frame, Cartesian):
        x, y, z = values
        values, scales = [sqrt(x * x + y * y), atan2(y, x), z], (frame.scale, 1, frame.scale)
    for at, value, own, wanted in zip(frame.columns, values, scales, _STANDARD.scales, strict=True):
        columns[at] = value / (wanted / own)
    return columns


def in_geometry(position: Tensors, coordinates: Frame, geometry: Geometry) -> list[Tensor]:
    """u, v and w in mm, from the columns of r, phi and z."""
    r, phi, z = (x * scale for x, scale in zip(position, coordinates.scales, strict=True))
    cartesian = r * cos(phi), r * sin(phi), z
    x, y, z = (x - origin for x, origin in zip(cartesian, geometry.origin, strict=True))
    return [x * axis[0] + y * axis[1] + z * axis[2] for axis in geometry.axes]


def ordering_keys(columns: Tensors, signature: Signature) -> list[Tensor]:
    """What says which of two hits comes later. Each key breaks the ties of those before.

    In a barrel the order comes from comparisons alone, so every engine finds the same. In a fitted
    geometry rounding can decide it for two hits at one depth.
    """
    keys = [columns[at] for at in signature.ordering_columns]
    if not (signature.geometry and signature.coordinates):
        return keys
    position = [columns[at] for at in signature.coordinates.columns]
    u, v, w = in_geometry(position, signature.coordinates, signature.geometry)
    depths = {"axis": w, "radius": u * u + v * v, "distance": u * u + v * v + w * w}
    return [depths[signature.geometry.order], *keys]


def signs_when_turned(signature: Signature) -> list[float]:
    """The factor of each edge feature where an edge is turned round."""
    odd = signature.odd_edge_features
    return [-1.0 if at in odd else 1.0 for at in range(signature.edge_features)]
