"""The graph of an event, or of one sector of it: nodes are hits, edges are candidate segments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from heptrkx.errors import InputError
from heptrkx.event.geometry import Geometry

Columns = Mapping[str, np.ndarray]

# Of a graph that is held in memory. These limits are some 60 times the largest events in use.
MAX_NODES = 20_000_000
MAX_EDGES = 200_000_000
# Of one that is converted and sampled on disk. Nodes are numbered in int32.
MAX_STORED_NODES = 2_000_000_000
MAX_STORED_EDGES = 100_000_000_000
MAX_CLASSES = 10_000

NOISE = -1  # the particle_id of a hit that no particle made
SPLITS = {"train": 0, "valid": 1, "test": 2}  # values of the node column `split`


@dataclass(frozen=True)
class Coordinates:
    """Which node features are r, phi and z. Feature times scale gives mm and radians."""

    r: int = 0
    phi: int = 1
    z: int = 2
    r_scale: float = 1000.0
    phi_scale: float = math.pi
    z_scale: float = 1000.0

    @property
    def columns(self) -> tuple[int, int, int]:
        return self.r, self.phi, self.z

    @property
    def scales(self) -> tuple[float, float, float]:
        return self.r_scale, self.phi_scale, self.z_scale

    def of(self, nodes: np.ndarray) -> np.ndarray:
        """[3, N]: r, phi and z in mm and radians."""
        return (nodes[:, list(self.columns)] * self.scales).T

    def features(self, r: np.ndarray, phi: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Convert positions to the [N, 3] values of `columns`."""
        return np.stack([r, phi, z], axis=1) / self.scales

    def __str__(self) -> str:
        parts = zip(("r", "phi", "z"), self.columns, self.scales, strict=True)
        return ", ".join(f"{name} = column {at} x {scale:.6g}" for name, at, scale in parts)


@dataclass(frozen=True)
class Cartesian:
    """Which node features are x, y and z, in place of `Coordinates`. Times `scale` they are mm."""

    x: int = 0
    y: int = 1
    z: int = 2
    scale: float = 1.0

    @property
    def columns(self) -> tuple[int, int, int]:
        return self.x, self.y, self.z

    @property
    def scales(self) -> tuple[float, float, float]:
        return self.scale, self.scale, self.scale

    def of(self, nodes: np.ndarray) -> np.ndarray:
        """[3, N]: r, phi and z in mm and radians."""
        x, y, z = (nodes[:, list(self.columns)] * self.scales).T
        return np.stack([np.hypot(x, y), np.arctan2(y, x), z])

    def features(self, r: np.ndarray, phi: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Convert positions to the [N, 3] values of `columns`."""
        return np.stack([r * np.cos(phi), r * np.sin(phi), z], axis=1) / self.scale

    def __str__(self) -> str:
        return f"x, y, z = columns {self.x}, {self.y}, {self.z} x {self.scale:.6g}"


Frame = Coordinates | Cartesian  # either way of saying where the hits are


def frame_from(saved: Mapping[str, Any] | None) -> Frame | None:
    """Make a frame from its fields, as settings, stores and run folders hold them."""
    if not saved:
        return None
    return Cartesian(**saved) if "x" in saved else Coordinates(**saved)


class Signature(NamedTuple):
    """What a model was built to read, and what it gives."""

    node_features: int
    edge_features: int
    coordinates: Frame | None
    node_outputs: int = 0  # numbers for each node; 0 where it gives one number for each edge
    # What a built-in model does to its input first. models/canonical.py says how.
    standard_units: bool = False
    turns_edges: bool = False
    odd_edge_features: tuple[int, ...] = ()  # those whose sign changes when an edge is turned
    geometry: Geometry | None = None  # that it derives its inputs in; None is a barrel around z

    @property
    def ordering_columns(self) -> Sequence[int]:
        """The node features that say which of two hits is the inner one, each breaking the ties
        of those before. With coordinates they hold, or come to hold, r, z and phi."""
        if self.coordinates is None:
            return range(min(self.node_features, 8))
        r, phi, z = self.coordinates.columns
        return r, z, phi


@dataclass(frozen=True, eq=False)
class EventGraph:
    """A graph. Building one checks it and converts the arrays to the types below.

    Attributes:
        nodes: float32 [N, F] features.
        senders, receivers: int32 [E] node indices.
        labels: bool [E], true for a real track segment; None where there is no truth.
        edge_features: float32 [E, Fe], or None.
        name: the graph's name in messages and outputs.
        coordinates: where r, phi and z, or x, y and z, are in `nodes`; or None.
        node_columns: named [N] arrays, such as `hit_id` or `particle_id` (-1 for noise). For
            node tasks, `label` is a class from 0 and `split` is 0, 1 or 2 for training,
            validation and test; -1 is none in both.
        edge_columns: named [E] arrays. `weight` multiplies each edge's loss.
        particle_columns: named arrays with a row for each particle, such as `pt`.
    """

    nodes: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray
    labels: np.ndarray | None = None
    edge_features: np.ndarray | None = None
    name: str = ""
    coordinates: Frame | None = None
    node_columns: Columns = field(default_factory=dict)
    edge_columns: Columns = field(default_factory=dict)
    particle_columns: Columns = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in _checked(self).items():
            object.__setattr__(self, name, value)

    @property
    def n_nodes(self) -> int:
        return len(self.nodes)

    @property
    def n_edges(self) -> int:
        return len(self.senders)

    @property
    def ends(self) -> np.ndarray:
        """[2, E] senders and receivers."""
        return np.stack([self.senders, self.receivers])

    def take_edges(self, rows: np.ndarray) -> "EventGraph":
        """Keep all the nodes and only these edges, in this order."""
        return replace(
            self,
            senders=self.senders[rows],
            receivers=self.receivers[rows],
            labels=None if self.labels is None else self.labels[rows],
            edge_features=None if self.edge_features is None else self.edge_features[rows],
            edge_columns={name: column[rows] for name, column in self.edge_columns.items()},
        )

    def subgraph(self, node_rows: np.ndarray, edge_rows: np.ndarray) -> "EventGraph":
        """These nodes, renumbered, and these edges, whose ends must be among them."""
        renumbered = np.full(self.n_nodes, -1, np.int32)
        renumbered[node_rows] = np.arange(len(node_rows))
        part = self.take_edges(edge_rows)
        return replace(
            part,
            nodes=self.nodes[node_rows],
            senders=renumbered[part.senders],
            receivers=renumbered[part.receivers],
            node_columns={name: column[node_rows] for name, column in self.node_columns.items()},
        )


def unchecked_graph(
    nodes: np.ndarray, senders: np.ndarray, receivers: np.ndarray, **fields: Any
) -> EventGraph:
    """Make a graph of arrays that are known to be right, without another pass over them."""
    graph = object.__new__(EventGraph)  # whose other fields have their defaults in the class
    vars(graph).update(node_columns={}, edge_columns={}, particle_columns={})
    vars(graph).update(nodes=nodes, senders=senders, receivers=receivers, **fields)
    return graph


def _checked(graph: EventGraph) -> dict[str, Any]:
    nodes = as_features("node features", graph.nodes, None)
    if nodes.shape[1] == 0:
        raise InputError("node features have no columns")
    senders = as_indices("senders", graph.senders, len(nodes), "nodes")
    n_nodes, n_edges = len(nodes), len(senders)
    check_fits_memory(n_nodes, n_edges)
    receivers = as_indices("receivers", graph.receivers, n_nodes, "nodes")
    _numeric("receivers", receivers, 1, n_edges)
    if graph.coordinates is not None and max(graph.coordinates.columns) >= nodes.shape[1]:
        raise InputError(
            f"coordinates ({graph.coordinates}) need more than its {nodes.shape[1]} node features"
        )
    edge_columns = _columns("edge", graph.edge_columns, n_edges)
    if "weight" in edge_columns:
        weight = edge_columns["weight"]
        _refuse("edge weights", weight, ~(np.isfinite(weight) & (weight >= 0)), "finite and >= 0")
    n_particles = next((np.size(column) for column in graph.particle_columns.values()), 0)
    edge_features = graph.edge_features
    if edge_features is not None:
        edge_features = as_features("edge features", edge_features, n_edges)
    return {
        "nodes": nodes,
        "senders": senders,
        "receivers": receivers,
        "labels": None if graph.labels is None else _labels(graph.labels, n_edges),
        "edge_features": edge_features if np.shape(edge_features)[1:] != (0,) else None,  # type: ignore[arg-type]
        "node_columns": _columns("node", graph.node_columns, n_nodes),
        "edge_columns": edge_columns,
        "particle_columns": _columns("particle", graph.particle_columns, n_particles),
    }


def check_fits_memory(n_nodes: int, n_edges: int) -> None:
    if n_nodes > MAX_NODES or n_edges > MAX_EDGES:
        raise InputError(
            f"{n_nodes:,} nodes and {n_edges:,} edges are past the limits for one graph "
            f"({MAX_NODES:,} and {MAX_EDGES:,}) that is read whole. A larger one is converted "
            "from an OGB folder on its own, and trained on with sampling.fanout."
        )


def check_fits_store(n_nodes: int, n_edges: int) -> None:
    if n_nodes > MAX_STORED_NODES or n_edges > MAX_STORED_EDGES:
        raise InputError(
            f"{n_nodes:,} nodes and {n_edges:,} edges are past the limits for one graph "
            f"({MAX_STORED_NODES:,} and {MAX_STORED_EDGES:,})"
        )


def as_indices(what: str, values: Any, count: int, counted: str, first_row: int = 0) -> np.ndarray:
    """`values` as int32 [n], each a whole number in [0, count)."""
    array = _numeric(what, values, 1, None)
    if array.dtype.kind == "f":
        _refuse(what, array, array != np.floor(array), "whole numbers", first_row)
    if array.size and (array.min() < 0 or array.max() >= count):
        rule = f"in range for {count} {counted}"
        _refuse(what, array, (array < 0) | (array >= count), rule, first_row)
    return array.astype(np.int32, copy=False)


def _numeric(what: str, values: Any, ndim: int, rows: int | None) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be numbers, not {array.dtype}")
    if array.ndim != ndim:
        raise InputError(f"{what} must have {ndim} dimension(s), not shape {array.shape}")
    if rows is not None and len(array) != rows:
        raise InputError(f"{what} have {len(array)} rows where {rows} are needed")
    return array


def as_features(what: str, values: Any, rows: int | None, first_row: int = 0) -> np.ndarray:
    given = _numeric(what, values, 2, rows)
    with np.errstate(over="ignore", invalid="ignore"):
        array = given.astype(np.float32, copy=False)
    _refuse(what, given, ~np.isfinite(array), "finite in float32, with no NaN", first_row)
    return array


def _labels(values: Any, rows: int) -> np.ndarray:
    array = _numeric("labels", values, 1, rows)
    if array.dtype != bool:
        _refuse("labels", array, (array != 0) & (array != 1), "0 or 1")
    return array.astype(bool, copy=False)


def _columns(kind: str, columns: Columns, rows: int) -> dict[str, np.ndarray]:
    for name in columns:
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"{kind} column name {name!r} must be letters, digits and _")
    return {
        name: _numeric(f"values of {kind} column {name!r}", column, 1, rows)
        for name, column in columns.items()
    }


def _refuse(what: str, array: np.ndarray, bad: np.ndarray, rule: str, first_row: int = 0) -> None:
    if bad.any():
        at = np.unravel_index(np.argmax(bad), bad.shape)
        raise InputError(f"{what} must be {rule}, but row {first_row + at[0]} holds {array[at]}")
