"""Geometric features, computed inside the model so that it takes nodes as the files hold them.

For a barrel none depends on phi itself, only on differences, so no direction is special. In a
fitted geometry two of a node's and two of an edge's do, unless it is symmetric.
"""

import functools
import math
from typing import NamedTuple

from heptrkx.engines.block import Engine, Formula, Tensor, Tensors
from heptrkx.event.geometry import Geometry
from heptrkx.event.graph import Frame, Signature
from heptrkx.models.graph_tensors import GraphTensors
from heptrkx.models.positions import in_geometry
from heptrkx.programs.formulas import asinh, floor, log, maximum, rsqrt, sqrt

_LENGTH = 100.0  # mm, about the spacing of layers
_PHI_SLOPE = 2e-4  # radians a mm, for a track of 1.5 GeV in 2 T
_TINY = 1e-3  # mm, far below any sensor's resolution
_NODE_FEATURES, _EDGE_FEATURES = 3, 9

Columns = list[Tensor]


class _Features(NamedTuple):
    of_nodes: Columns
    of_edges: Formula
    at_ends: Columns  # the values of the nodes that it reads


def derived_widths(signature: Signature) -> tuple[int, int]:
    """Of the nodes and edges that `derive` returns."""
    if signature.coordinates is None:
        return signature.node_features, signature.edge_features
    more = 2 if signature.geometry and not signature.geometry.symmetric else 0
    nodes = signature.node_features - 3 + _NODE_FEATURES
    return nodes + more, signature.edge_features + _EDGE_FEATURES + more


def derive(graph: GraphTensors, signature: Signature, engine: Engine) -> tuple[Tensor, Tensor]:
    """Node and edge inputs. Features that are not coordinates pass through."""
    if (coordinates := signature.coordinates) is None:
        return graph.nodes, graph.edge_features
    columns = engine.columns(graph.nodes)
    position = [columns[at] for at in coordinates.columns]
    if signature.geometry:
        local = in_geometry(position, coordinates, signature.geometry)
        features = _for_any_detector(local, signature.geometry)
    else:
        features = _for_a_barrel(position, coordinates)
    others = [column for at, column in enumerate(columns) if at not in coordinates.columns]
    nodes = engine.side_by_side([*features.of_nodes, *others])
    edges = engine.on_edges(features.of_edges, features.at_ends, graph.links)
    if graph.edge_features.shape[1]:
        edges = engine.concat([edges, graph.edge_features])
    return nodes, edges


def _for_any_detector(local: Columns, geometry: Geometry) -> _Features:
    (u, v, w), width = local, geometry.width
    r = sqrt(u * u + v * v + _TINY**2)
    nodes = [asinh(r / width), w / geometry.reach, asinh(w / r) / 2]
    if not geometry.symmetric:
        nodes += [asinh(u / width), asinh(v / width)]
    return _Features(nodes, functools.partial(_edge_in_any_detector, geometry), [u, v, w, r])


def _edge_in_any_detector(geometry: Geometry, receiver: Tensors, sender: Tensors) -> Columns:
    (u2, v2, w2, r2), (u1, v1, w1, r1) = receiver, sender
    step, width, reach = geometry.step, geometry.width, geometry.reach
    du, dv, dw = u2 - u1, v2 - v1, w2 - w1
    per_chord = rsqrt(du * du + dv * dv + _TINY**2)  # across the axis
    per_length = rsqrt(du * du + dv * dv + dw * dw + _TINY**2)
    swept, outwards = u1 * dv - v1 * du, (u1 * du + v1 * dv) * per_chord
    edges = [
        log(per_length * step),
        asinh(dw / step),
        asinh((r2 - r1) * (10 / step)) / 2,
        asinh(dw * per_chord) / 2,  # the edge's own eta
        asinh(swept * per_chord * (100 / width)) / 3,  # how far its line misses the axis
        asinh((w1 - outwards * dw * per_chord) * (10 / reach)) / 2,  # and where along that
        asinh(swept / (r1 * r2) * 100) / 2,  # dphi
        asinh((w2 / r2 - w1 / r1) * (10 * width / reach)) / 2,
        outwards / r1,
    ]
    if not geometry.symmetric:
        edges += [asinh(each * per_length * (reach / width)) for each in (du, dv)]
    return edges


def _for_a_barrel(position: Columns, coordinates: Frame) -> _Features:
    r, phi, z = position
    r_scale, _, z_scale = coordinates.scales
    eta = asinh(z * z_scale / maximum(r * r_scale, _TINY))
    nodes = [r * (r_scale / _LENGTH), z * (z_scale / (5 * _LENGTH)), eta / 2]
    return _Features(nodes, functools.partial(_edge_in_a_barrel, coordinates), [r, phi, z, eta])


def _edge_in_a_barrel(coordinates: Frame, receiver: Tensors, sender: Tensors) -> Columns:
    (r2, phi2, z2, eta2), (r1, phi1, z1, eta1) = receiver, sender
    r_scale, phi_scale, z_scale = coordinates.scales
    # Subtract before scaling: a small dr is then exact, however a compiler fuses the arithmetic.
    dr, dz, dphi = (r2 - r1) * r_scale, (z2 - z1) * z_scale, (phi2 - phi1) * phi_scale
    r1, z1 = r1 * r_scale, z1 * z_scale
    dphi -= 2 * math.pi * floor(dphi / (2 * math.pi) + 0.5)
    per_dr = dr / (dr * dr + _TINY**2)  # 1 / dr, but finite at 0
    across = dphi * (r1 + dr / 2)
    per_length = rsqrt(dr * dr + dz * dz + across * across + _TINY**2)
    return [
        dr / _LENGTH,
        dz / (2 * _LENGTH),
        dphi * 50,
        asinh((eta2 - eta1) * 5),
        asinh(dphi * per_dr / _PHI_SLOPE),
        asinh((z1 - r1 * dz * per_dr) / _LENGTH),  # z0: where the segment meets the beam
        dr * per_length,
        dz * per_length,
        across * per_length * 20,
    ]
