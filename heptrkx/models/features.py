"""Geometric features, computed inside the model so that it takes nodes as the files hold them.

None depends on phi itself, only on differences, so no direction is special.
"""

import math

import tensorflow as tf

from heptrkx.engines.block import Links
from heptrkx.graph import Frame, Signature
from heptrkx.models.graph_tensors import GraphTensors

_LENGTH = 100.0  # mm, about the spacing of layers
_PHI_SLOPE = 2e-4  # radians a mm, for a track of 1.5 GeV in 2 T
_TINY = 1e-3  # mm, far below any sensor's resolution
_NODE_FEATURES, _EDGE_FEATURES = 3, 9


def derived_widths(signature: Signature) -> tuple[int, int]:
    """Of the nodes and edges that `derive` returns."""
    if signature.coordinates is None:
        return signature.node_features, signature.edge_features
    return signature.node_features - 3 + _NODE_FEATURES, signature.edge_features + _EDGE_FEATURES


def derive(graph: GraphTensors, coordinates: Frame | None) -> tuple[tf.Tensor, tf.Tensor]:
    """Node and edge inputs. Features that are not coordinates pass through."""
    if coordinates is None:
        return graph.nodes, graph.edge_features
    columns = tf.unstack(graph.nodes, axis=1)
    r, phi, z = (columns[at] for at in coordinates.columns)
    r_scale, phi_scale, z_scale = coordinates.scales
    eta = _asinh(z * z_scale / tf.maximum(r * r_scale, _TINY))
    others = [column for at, column in enumerate(columns) if at not in coordinates.columns]
    nodes = _side_by_side(
        [r * (r_scale / _LENGTH), z * (z_scale / (5 * _LENGTH)), eta / 2, *others]
    )

    (r2, phi2, z2, eta2), (r1, phi1, z1, eta1) = columns_at_ends([r, phi, z, eta], graph.links)
    # Subtract before scaling: a small dr is then exact, however a compiler fuses the arithmetic.
    dr, dz, dphi = (r2 - r1) * r_scale, (z2 - z1) * z_scale, (phi2 - phi1) * phi_scale
    r1, z1 = r1 * r_scale, z1 * z_scale
    dphi -= 2 * math.pi * tf.floor(dphi / (2 * math.pi) + 0.5)
    per_dr = dr / (tf.square(dr) + _TINY**2)  # 1 / dr, but finite at 0
    across = dphi * (r1 + dr / 2)
    per_length = tf.math.rsqrt(tf.square(dr) + tf.square(dz) + tf.square(across) + _TINY**2)
    edges = _side_by_side(
        [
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
    )
    if graph.edge_features.shape[1]:
        edges = tf.concat([edges, graph.edge_features], axis=1)
    return nodes, edges


def columns_at_ends(columns: list[tf.Tensor], links: Links) -> list[list[tf.Tensor]]:
    """Each of these values of the nodes, at the receivers and then at the senders."""
    rows = _side_by_side(columns)  # a gather costs as much for a row as for one value
    return [tf.unstack(tf.transpose(tf.gather(rows, end))) for end in links.ends]


def _side_by_side(columns: list[tf.Tensor]) -> tf.Tensor:
    return tf.transpose(tf.stack(columns))  # far faster on a CPU than stacking along axis 1


def _asinh(x: tf.Tensor) -> tf.Tensor:
    """In ops that are vectorised, which tf.asinh is not."""
    return tf.sign(x) * tf.math.log(tf.abs(x) + tf.sqrt(tf.square(x) + 1))
