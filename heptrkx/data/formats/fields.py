"""From a file's named arrays to a graph, whatever the container: the names that each code uses."""

import logging
from dataclasses import replace

import numpy as np

from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.roles import Roles
from heptrkx.data.formats.truth import hit_columns, node_classes
from heptrkx.data.indexing import among
from heptrkx.errors import InputError
from heptrkx.event.graph import Coordinates, EventGraph, as_indices
from heptrkx.settings.data import DataSettings

log = logging.getLogger(__name__)

_IN_MM = Coordinates(r_scale=1.0, phi_scale=1.0, z_scale=1.0)
_CYLINDRICAL = (["r", "phi", "z"], ["hit_r", "hit_phi", "hit_z"])  # acorn, old and new
_KNOWN_AND_UNNEEDED = {"n_node", "n_edge", "globals", "num_nodes", "ptr", "batch"}


def to_graph(arrays: Arrays, settings: DataSettings, from_torch: bool = False) -> EventGraph:
    roles = Roles(arrays, settings.attributes, from_torch)
    nodes, usual = _nodes(roles)
    senders, receivers = _ends(roles, len(nodes))
    n_nodes, n_edges = len(nodes), len(senders)

    # Beside a mask of training nodes, as in PyG's node data sets, `y` labels the nodes.
    either = ["y", "labels"]
    of_nodes = "train_mask" in arrays or roles.named.node_labels in either
    for_nodes, for_edges = (either, []) if of_nodes else ([], either)
    with roles.optional("node_labels"):
        name = roles.find("node_labels", "node_labels", "node_label", *for_nodes)
        classes = node_classes(arrays, name, n_nodes)
    labels = None
    with roles.optional("labels"):
        if name := roles.find("labels", *for_edges, "edge_labels", "edge_y"):
            labels = arrays.column(name, n_edges, "edges")
        elif roles.named.labels is None and (true := roles.true_segments(n_nodes)) is not None:
            labels = among(np.stack([senders, receivers]), true, n_nodes)
    with roles.optional("edge_features"):
        features = _edge_features(arrays, settings, n_edges, from_torch)
    coordinates = settings.resolve_coordinates(usual)
    graph = EventGraph(nodes, senders, receivers, labels, features, coordinates=coordinates)
    graph = replace(graph, node_columns=hit_columns(roles, graph, settings) | classes)
    with roles.optional("edge_weight"):
        graph = _with_weights(graph, roles)
    if unused := sorted(set(arrays.unused()) - _KNOWN_AND_UNNEEDED):
        log.info("arrays not read: %s (data.attributes can give them a role)", ", ".join(unused))
    return graph


def _with_weights(graph: EventGraph, roles: Roles) -> EventGraph:
    usual = ["edge_weight", "edge_weights"]
    # Exa.TrkX's `weights` are of its true segments, and acorn's may be of those or of the hits.
    if roles.from_torch and "modulewise_true_edges" not in roles.arrays:
        true = roles.true_segments(graph.n_nodes)
        others = {None, graph.n_nodes, None if true is None else true.shape[1]} - {graph.n_edges}
        present = [name for name in ("weights", "weight") if name in roles.arrays]
        usual += [name for name in present if roles.arrays.length(name) not in others]
    if (name := roles.find("edge_weight", *usual)) is None:
        return graph
    weight, labels = roles.arrays.column(name, graph.n_edges, "edges"), graph.labels
    if roles.from_torch and labels is not None and (weight < 0).any():
        log.warning("edges with negative %s count as fakes of that size, as in acorn's loss", name)
        weight, labels = np.abs(weight), labels & (weight >= 0)
    return replace(graph, labels=labels, edge_columns={"weight": weight})


def _nodes(roles: Roles) -> tuple[np.ndarray, Coordinates | None]:
    """The node features, and where this layout usually has r, phi and z."""
    arrays, names = roles.arrays, roles.named.nodes
    if names is None:
        matrix = arrays.first("X", "x", "nodes")
        apart = next((three for three in _CYLINDRICAL if all(n in arrays for n in three)), None)
        # In acorn's files `x` is a Cartesian coordinate.
        names = apart if apart and (not matrix or arrays[matrix].ndim == 1) else matrix and [matrix]  # type: ignore[assignment]
    if not names:
        raise InputError(
            f"has no node features (X, x, nodes, or r, phi and z); it has {arrays.listed()}. "
            "Name them: --set 'data.attributes.nodes=[NAME, ...]'"
        )
    rows = len(np.atleast_1d(arrays[names[0]]))
    nodes = _side_by_side(arrays, names, rows, "nodes")
    if "modulewise_true_edges" in arrays and names[0] == "x" and arrays["x"].shape[1:] == (3,):
        return nodes, Coordinates()  # Exa.TrkX's, with or without `cell_data` after it
    if len(names) > 1 and names[:3] not in _CYLINDRICAL:
        return nodes, None
    if nodes.shape[1] != 3 and not (
        nodes.shape[1] > 3 and (len(names) > 1 or "particle_id" in arrays)
    ):
        return nodes, None
    # PyG files come in both units. No detector's hits are all within 5 mm, or beyond 5 m.
    in_mm = (roles.from_torch or len(names) > 1) and nodes[:, 0].max(initial=0) > 5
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


def _ends(roles: Roles, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Senders and receivers."""
    arrays, find = roles.arrays, roles.find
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
    elif roles.true_list:
        log.warning("there are hits and truth but no edges, as before a pipeline has built any")
        return np.zeros(0, np.int32), np.zeros(0, np.int32)
    else:
        raise InputError(
            "has no edges (edge_index, senders and receivers, or Ri_rows and its kin); "
            f"it has {arrays.listed()}. Name them: --set data.attributes.edge_index=NAME"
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
    if settings.attributes.edge_features is False:
        return None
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
                f"{name} is {n_edges} by {n_edges}, so its orientation cannot be told. Say "
                "edges_first or features_first: --set data.edge_feature_layout=edges_first"
            )
    if layout == "features_first" or (layout == "auto" and len(array) != n_edges):
        array = array.T
    if len(array) != n_edges:
        raise InputError(f"{name} has shape {arrays[name].shape}, but there are {n_edges} edges")
    return array
