"""Symmetries of a solenoid detector, drawn afresh each time that a graph is trained on."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.geometric_features import (
    EDGE_FORMULAS,
    NODE_FORMULAS,
    Feature,
    Formula,
    recognise,
)
from heptrkx.data.hits.geometry import wrap
from heptrkx.errors import InputError
from heptrkx.graph import Coordinates, EventGraph, Signature

log = logging.getLogger(__name__)

_CHECKED_ROWS = 100_000  # of the largest graph, to recognise features by


@dataclasses.dataclass(frozen=True)
class Augmentation:
    symmetries: Sequence[str] = ()
    coordinates: Coordinates = dataclasses.field(default_factory=Coordinates)
    # Other features that are functions of r, phi and z, and so move with them.
    node_features: Sequence[Feature] = ()
    edge_features: Sequence[Feature] = ()

    def apply(self, graph: EventGraph, seed: Sequence[int]) -> EventGraph:
        if not self.symmetries:
            return graph
        z_sign, phi_sign, turn = np.random.default_rng(seed).uniform(-1, 1, 3)
        where, nodes = self.coordinates, graph.nodes.copy()
        if "flip_z" in self.symmetries and z_sign < 0:
            nodes[:, where.z] *= -1
        if "flip_phi" in self.symmetries and phi_sign < 0:  # the same tracks, of opposite charge
            nodes[:, where.phi] *= -1
        if "rotate_phi" in self.symmetries:
            phi = nodes[:, where.phi] * np.float64(where.phi_scale)
            nodes[:, where.phi] = wrap(phi + turn * np.pi) / where.phi_scale
        edges = graph.edge_features
        if self.node_features:
            _follow(nodes, self.node_features, NODE_FORMULAS, where.of(nodes))
        if self.edge_features and edges is not None:
            edges = edges.copy()
            ends = where.of(nodes)[:, [graph.senders, graph.receivers]]
            _follow(edges, self.edge_features, EDGE_FORMULAS, ends)
        return dataclasses.replace(graph, nodes=nodes, edge_features=edges)

    def of_coordinates_alone(self, automatic: bool) -> "Augmentation":
        """For a run that began without moving other features, and must go on as it began."""
        if not (self.node_features or self.edge_features):
            return self
        log.warning(
            "this run began with a release whose train.augment %s, and goes on like that; "
            "a new run moves all features with the hits",
            "did nothing where there are more features than r, phi and z"
            if automatic
            else "moved only r, phi and z",
        )
        return Augmentation(() if automatic else self.symmetries, self.coordinates)


def choose_augmentation(
    asked: str | Sequence[str], signature: Signature, train: Dataset
) -> Augmentation:
    """From `train.augment`, once it is known what can be done with each feature."""
    automatic, where = asked == "auto", signature.coordinates
    if not asked:
        return Augmentation()
    if where is None:
        if not automatic:
            raise InputError(
                "train.augment needs r, phi and z; data.coordinates says where they are"
            )
        log.info("train.augment=auto chose none: the features are not r, phi and z")
        return Augmentation()
    others = [at for at in range(signature.node_features) if at not in where.columns]
    columns = {"node": others, "edge": list(range(signature.edge_features))}
    known = _recognised(train, where, columns)
    unknown = {
        kind: f"{kind} feature(s) {', '.join(map(str, left))}"
        for kind in columns
        if (left := sorted(set(columns[kind]) - {each.column for each in known[kind]}))
    }
    cause = f"{' and '.join(unknown.values())} follow no known formula of r, phi and z"
    if automatic and unknown:
        log.info("train.augment=auto chose none: %s", cause)
        return Augmentation()
    if len(known["edge"]) < signature.edge_features:
        raise InputError(
            f"train.augment would leave features at odds with the hits: {cause}. "
            "Set data.edge_features=false."
        )
    if unknown:
        log.warning("%s, so train.augment leaves them as they are", cause)
    symmetries = ("flip_z", "flip_phi") if automatic else asked
    moved = [f"{kind} feature {x.column} ({x.formula})" for kind in known for x in known[kind]]
    log.info(
        "train.augment applies %s to %s",
        *(" and ".join(symmetries), ", ".join(["the hits' positions", *moved])),
    )
    return Augmentation(symmetries, where, known["node"], known["edge"])


def _recognised(
    train: Dataset, where: Coordinates, columns: Mapping[str, Sequence[int]]
) -> dict[str, list[Feature]]:
    known: dict[str, list[Feature]] = {"node": [], "edge": []}
    if not any(columns.values()):
        return known
    graph = train.read(int(np.argmax(train.n_edges)), ())
    nodes = graph.nodes[:: graph.n_nodes // _CHECKED_ROWS + 1]
    known["node"] = recognise(nodes, columns["node"], NODE_FORMULAS, where.of(nodes))
    if graph.edge_features is not None:
        rows = slice(None, None, graph.n_edges // _CHECKED_ROWS + 1)
        ends = where.of(graph.nodes)[:, [graph.senders[rows], graph.receivers[rows]]]
        known["edge"] = recognise(graph.edge_features[rows], columns["edge"], EDGE_FORMULAS, ends)
    return known


def _follow(
    values: np.ndarray,
    features: Sequence[Feature],
    formulas: Mapping[str, Formula],
    positions: np.ndarray,
) -> None:
    for column, formula, scale in features:
        values[:, column] = scale * formulas[formula](positions)
