"""Geometric features, computed inside the model so that it takes nodes as the files hold them.

For a barrel none depends on phi itself, only on differences, so no direction is special. In a
fitted geometry two of a node's and two of an edge's do, unless it is symmetric.
"""

import functools
import math
from typing import NamedTuple

import tensorflow as tf

from heptrkx.engines.block import Engine, Formula, Tensors, side_by_side
from heptrkx.event.geometry import Geometry
from heptrkx.event.graph import Frame, Signature
from heptrkx.models.graph_tensors import GraphTensors

_LENGTH = 100.0  # mm, about the spacing of layers
_PHI_SLOPE = 2e-4  # radians a mm, for a track of 1.5 GeV in 2 T
_TINY = 1e-3  # mm, far below any sensor's resolution
_NODE_FEATURES, _EDGE_FEATURES = 3, 9

Columns = list[tf.Tensor]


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


def derive(
    graph: GraphTensors, signature: Signature, engine: Engine
) -> tuple[tf.Tensor, tf.Tensor]:
    """Node and edge inputs. Features that are not coordinates pass through."""
    if (coordinates := signature.coordinates) is None:
        return graph.nodes, graph.edge_features
    columns = tf.unstack(graph.nodes, axis=1)
    position = [columns[at] for at in coordinates.columns]
    if signature.geometry:
        local = in_geometry(position, coordinates, signature.geometry)
        features = _for_any_detector(local, signature.geometry)
    else:
        features = _for_a_barrel(position, coordinates)
    others = [column for at, column in enumerate(columns) if at not in coordinates.columns]
    nodes = side_by_side([*features.of_nodes, *others])
    edges = engine.on_edges(features.of_edges, features.at_ends, graph.links)
    if graph.edge_features.shape[1]:
        edges = tf.concat([edges, graph.edge_features], axis=1)
    return nodes, edges


def in_geometry(position: Columns, coordinates: Frame, geometry: Geometry) -> Columns:
    """u, v and w in mm, from the columns of r, phi and z."""
    r, phi, z = (x * scale for x, scale in zip(position, coordinates.scales, strict=True))
    cartesian = r * tf.cos(phi), r * tf.sin(phi), z
    x, y, z = (x - origin for x, origin in zip(cartesian, geometry.origin, strict=True))
    return [x * axis[0] + y * axis[1] + z * axis[2] for axis in geometry.axes]


def _for_any_detector(local: Columns, geometry: Geometry) -> _Features:
    (u, v, w), width = local, geometry.width
    r = tf.sqrt(u * u + v * v + _TINY**2)
    nodes = [_asinh(r / width), w / geometry.reach, _asinh(w / r) / 2]
    if not geometry.symmetric:
        nodes += [_asinh(u / width), _asinh(v / width)]
    return _Features(nodes, functools.partial(_edge_in_any_detector, geometry), [u, v, w, r])


def _edge_in_any_detector(geometry: Geometry, receiver: Tensors, sender: Tensors) -> Columns:
    (u2, v2, w2, r2), (u1, v1, w1, r1) = receiver, sender
    step, width, reach = geometry.step, geometry.width, geometry.reach
    du, dv, dw = u2 - u1, v2 - v1, w2 - w1
    per_chord = tf.math.rsqrt(du * du + dv * dv + _TINY**2)  # across the axis
    per_length = tf.math.rsqrt(du * du + dv * dv + dw * dw + _TINY**2)
    swept, outwards = u1 * dv - v1 * du, (u1 * du + v1 * dv) * per_chord
    edges = [
        tf.math.log(per_length * step),
        _asinh(dw / step),
        _asinh((r2 - r1) * (10 / step)) / 2,
        _asinh(dw * per_chord) / 2,  # the edge's own eta
        _asinh(swept * per_chord * (100 / width)) / 3,  # how far its line misses the axis
        _asinh((w1 - outwards * dw * per_chord) * (10 / reach)) / 2,  # and where along that
        _asinh(swept / (r1 * r2) * 100) / 2,  # dphi
        _asinh((w2 / r2 - w1 / r1) * (10 * width / reach)) / 2,
        outwards / r1,
    ]
    if not geometry.symmetric:
        edges += [_asinh(each * per_length * (reach / width)) for each in (du, dv)]
    return edges


def _for_a_barrel(position: Columns, coordinates: Frame) -> _Features:
    r, phi, z = position
    r_scale, _, z_scale = coordinates.scales
    eta = _asinh(z * z_scale / tf.maximum(r * r_scale, _TINY))
    nodes = [r * (r_scale / _LENGTH), z * (z_scale / (5 * _LENGTH)), eta / 2]
    return _Features(nodes, functools.partial(_edge_in_a_barrel, coordinates), [r, phi, z, eta])


def _edge_in_a_barrel(coordinates: Frame, receiver: Tensors, sender: Tensors) -> Columns:
    (r2, phi2, z2, eta2), (r1, phi1, z1, eta1) = receiver, sender
    r_scale, phi_scale, z_scale = coordinates.scales
    # Subtract before scaling: a small dr is then exact, however a compiler fuses the arithmetic.
    dr, dz, dphi = (r2 - r1) * r_scale, (z2 - z1) * z_scale, (phi2 - phi1) * phi_scale
    r1, z1 = r1 * r_scale, z1 * z_scale
    dphi -= 2 * math.pi * tf.floor(dphi / (2 * math.pi) + 0.5)
    per_dr = dr / (tf.square(dr) + _TINY**2)  # 1 / dr, but finite at 0
    across = dphi * (r1 + dr / 2)
    per_length = tf.math.rsqrt(tf.square(dr) + tf.square(dz) + tf.square(across) + _TINY**2)
    return [
        dr / _LENGTH,
        dz / (2 * _LENGTH),
        dphi * 50,
        _asinh((eta2 - eta1) * 5),
        _asinh(dphi * per_dr / _PHI_SLOPE),
        _asinh((z1 - r1 * dz * per_dr) / _LENGTH),  # z0: where the segment meets the beam
        dr * per_length,
        dz * per_length,
        across * per_length * 20,
    ]


def _asinh(x: tf.Tensor) -> tf.Tensor:
    """In ops that are vectorised, which tf.asinh is not."""
    return tf.sign(x) * tf.math.log(tf.abs(x) + tf.sqrt(tf.square(x) + 1))
