"""From a file's named arrays to a graph, whatever the container: the names that each code uses."""

import logging
from typing import Any

import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.truth import hit_columns, node_classes
from heptrkx.data.indexing import among
from heptrkx.errors import InputError
from heptrkx.graph import Coordinates, EventGraph, as_indices
from heptrkx.settings.sections import DataSettings

log = logging.getLogger(__name__)

_IN_MM = Coordinates(r_scale=1.0, phi_scale=1.0, z_scale=1.0)
_CYLINDRICAL = (["r", "phi", "z"], ["hit_r", "hit_phi", "hit_z"])  # acorn, old and new
_KNOWN_AND_UNNEEDED = {"n_node", "n_edge", "globals", "num_nodes"}


def to_graph(arrays: Arrays, settings: DataSettings, from_torch: bool = False) -> EventGraph:
    named = settings.attributes

    def find(role: str, *usual: str) -> str | None:
        """The array that plays `role`: the one that the user named, or the first usual one."""
        chosen = getattr(named, role)
        if chosen is not None and chosen not in arrays:
            raise InputError(
                f"has no array {chosen!r} for data.attributes.{role}; it has {arrays.listed()}"
            )
        return chosen or arrays.first(*usual)

    nodes, usual = _nodes(arrays, named.nodes, from_torch)
    senders, receivers = _ends(arrays, find, len(nodes))
    n_nodes, n_edges = len(nodes), len(senders)
    node_columns = hit_columns(arrays, find, n_nodes, from_torch)

    # Beside a mask of training nodes, as in PyG's node data sets, `y` labels the nodes.
    either = ["y", "labels"]
    of_nodes = "train_mask" in arrays or named.node_labels in either
    for_nodes, for_edges = (either, []) if of_nodes else ([], either)
    classes = find("node_labels", "node_labels", "node_label", *for_nodes)
    node_columns |= node_classes(arrays, classes, n_nodes)
    labels, label_name = None, find("labels", *for_edges, "edge_labels", "edge_y")
    if label_name:
        labels = arrays.column(label_name, n_edges, "edges")
    elif "track_edges" in arrays:
        labels = _among(senders, receivers, arrays["track_edges"], n_nodes)
    weight = find("edge_weight", "edge_weight", "edge_weights")
    if weight is None and from_torch:
        weight = arrays.first("weights")

    graph = EventGraph(
        nodes,
        senders,
        receivers,
        labels,
        _edge_features(arrays, settings, n_edges, from_torch),
        coordinates=settings.resolve_coordinates(usual),
        node_columns=node_columns,
        edge_columns={"weight": arrays.column(weight, n_edges, "edges")} if weight else {},
    )
    if unused := sorted(set(arrays.unused()) - _KNOWN_AND_UNNEEDED):
        log.info("arrays not read: %s (data.attributes can give them a role)", ", ".join(unused))
    return graph


def _nodes(
    arrays: Arrays, names: list[str] | None, from_torch: bool
) -> tuple[np.ndarray, Coordinates | None]:
    """The node features, and where this layout usually has r, phi and z."""
    if names is None:
        matrix = arrays.first("X", "x", "nodes")
        apart = next((three for three in _CYLINDRICAL if all(n in arrays for n in three)), None)
        # In acorn's files `x` is a Cartesian coordinate.
        names = apart if apart and (not matrix or arrays[matrix].ndim == 1) else matrix and [matrix]  # type: ignore[assignment]
    if not names:
        raise InputError(
            f"has no node features (X, x, nodes, or r, phi and z); it has {arrays.listed()}. "
            "Name them with data.attributes.nodes."
        )
    rows = len(np.atleast_1d(arrays[names[0]]))
    nodes = _side_by_side(arrays, names, rows, "nodes")
    if len(names) > 1 and names[:3] not in _CYLINDRICAL:
        return nodes, None
    if nodes.shape[1] != 3 and not (
        nodes.shape[1] > 3 and (len(names) > 1 or "particle_id" in arrays)
    ):
        return nodes, None
    # PyG files come in both units. No detector's hits are all within 5 mm, or beyond 5 m.
    in_mm = (from_torch or len(names) > 1) and nodes[:, 0].max(initial=0) > 5
    return nodes, _IN_MM if in_mm else Coordinates()


def _side_by_side(arrays: Arrays, names: list[str], rows: int, of: str) -> np.ndarray:
    for name in names:
        if arrays[name].ndim not in (1, 2) or len(arrays[name]) != rows:
            raise InputError(f"{name} has shape {arrays[name].shape}, but there are {rows} {of}")
        _check_finite(arrays[name], name)
    return np.column_stack([arrays[name] for name in names])


def _check_finite(array: np.ndarray, name: str) -> None:
    if not np.isfinite(array).all():
        at = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(
            f"{name} must have no NaN or infinity, but holds {array[at]} at {list(at)}"
        )


def _ends(arrays: Arrays, find: Any, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Senders and receivers."""
    senders, receivers = find("senders", "senders"), find("receivers", "receivers")
    index = find("edge_index") if senders else find("edge_index", "edge_index")
    if index:
        pairs = arrays[index]
        if pairs.ndim != 2 or 2 not in pairs.shape:
            raise InputError(f"{index} has shape {pairs.shape}, but should be [2, edges]")
        found = [(index, row) for row in (pairs if len(pairs) == 2 else pairs.T)]
    elif senders or receivers:
        found = [(name, arrays[name]) for name in (senders or "senders", receivers or "receivers")]
    elif arrays.first("Ri_rows", "Ro_rows", "Ri_cols", "Ro_cols"):
        found = [(f"{side}_rows", _from_incidence(arrays, side, n_nodes)) for side in ("Ro", "Ri")]
    else:
        raise InputError(
            "has no edges (edge_index, senders and receivers, or Ri_rows and its kin); "
            f"it has {arrays.listed()}. Name them with data.attributes.edge_index."
        )
    first, second = (as_indices(name, values, n_nodes, "nodes") for name, values in found)
    if len(first) != len(second):
        raise InputError(
            f"{found[0][0]} has {len(first)} edges, but {found[1][0]} has {len(second)}"
        )
    return first, second


def _from_incidence(arrays: Arrays, side: str, n_nodes: int) -> np.ndarray:
    """The nonzeros of a [nodes, edges] matrix are listed by node, so `cols` says whose each is."""
    rows = as_indices(f"{side}_rows", arrays[f"{side}_rows"], n_nodes, "nodes")
    cols = as_indices(
        f"{side}_cols", arrays.column(f"{side}_cols", len(rows), f"{side}_rows"), len(rows), "edges"
    )
    ends = np.full(len(rows), -1, np.int32)
    ends[cols] = rows
    if (ends < 0).any():
        raise InputError(f"{side}_cols must name each edge once, but lacks edge {np.argmin(ends)}")
    return ends


def _edge_features(
    arrays: Arrays, settings: DataSettings, n_edges: int, from_torch: bool
) -> np.ndarray | None:
    usual = arrays.first("Ra", "edge_attr", "edges")
    names = settings.attributes.edge_features or ([usual] if usual else [])
    if len(names) != 1 or arrays[names[0]].ndim != 2:
        return _side_by_side(arrays, names, n_edges, "edges") if names else None
    name, array, layout = names[0], arrays[names[0]], settings.edge_feature_layout
    _check_finite(array, name)
    if layout == "auto" and array.shape == (n_edges, n_edges):
        if name == "Ra":
            layout = "features_first"
        elif not (from_torch or name == "edges" or np.array_equal(array, array.T)):
            raise InputError(
                f"{name} is {n_edges} by {n_edges}, so its orientation cannot be told; set "
                "data.edge_feature_layout to edges_first or features_first"
            )
    if layout == "features_first" or (layout == "auto" and len(array) != n_edges):
        array = array.T
    if len(array) != n_edges:
        raise InputError(f"{name} has shape {arrays[name].shape}, but there are {n_edges} edges")
    return array


def _among(
    senders: np.ndarray, receivers: np.ndarray, true: np.ndarray, n_nodes: int
) -> np.ndarray:
    """Which edges are in `true` [2, T], in either direction."""
    if true.ndim != 2 or len(true) != 2:
        raise InputError(f"track_edges has shape {true.shape}, but should be [2, segments]")
    ends = np.stack([as_indices("track_edges", row, n_nodes, "nodes") for row in true])
    return among(np.stack([senders, receivers]), ends, n_nodes)
