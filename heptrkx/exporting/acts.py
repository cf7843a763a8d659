"""A run's inputs in ACTS's terms.

ACTS divides each node feature by its scale. Its module map computes six edge features from the
scaled values, taking the first four node features as r, phi / pi, z and eta.
"""

from typing import Any, NamedTuple

import numpy as np

from heptrkx.event.graph import Cartesian, Coordinates
from heptrkx.runs.contract import Contract

EDGE_FEATURES = ("dr", "dphi", "dz", "deta", "phi slope", "r times phi slope")
_NODE_FEATURES = {"r": "R", "phi": "Phi", "z": "Z", "x": "X", "y": "Y", "eta": "Eta"}


class EdgeOrder(NamedTuple):
    """The model's edge feature `at` is ACTS's feature `sources[at]` times `factors[at]`."""

    sources: list[int]
    factors: list[float]

    def to_acts(self, features: np.ndarray) -> np.ndarray:
        return (features / self.factors)[:, np.argsort(self.sources)]


def node_columns(contract: Contract) -> list[tuple[str, float] | None]:
    """What each node feature is and what that is divided by, or None where that is not known."""
    signature, frame = contract.signature, contract.signature.coordinates
    columns: list[tuple[str, float] | None] = [None] * signature.node_features
    if frame:
        names = ("x", "y", "z") if isinstance(frame, Cartesian) else ("r", "phi", "z")
        for at, name, scale in zip(frame.columns, names, frame.scales, strict=True):
            columns[at] = name, scale
    for at, formula, scale in contract.profile.node_formulas if contract.profile else ():
        columns[at] = formula, float(f"{1 / scale:.5g}")
    return columns


def config_of(contract: Contract) -> dict[str, list[Any]]:
    """As ACTS's track finding takes them. None stands for a feature that ACTS has no name for.

    They start with the four that the module map reads, and `selectedFeatures` picks the model's.
    """
    own = node_columns(contract)
    every = _of_the_module_map(contract)
    selected = []
    for column in own:
        same = (
            x and column and x[0] == column[0] and np.isclose(x[1], column[1], 1e-4) for x in every
        )
        selected.append(next((at for at, is_same in enumerate(same) if is_same), len(every)))
        every += [column] * (selected[-1] == len(every))
    return {
        "nodeFeatures": [x and _NODE_FEATURES.get(x[0]) for x in every],
        "featureScales": [x and x[1] for x in every],
        "selectedFeatures": selected,
    }


def _of_the_module_map(contract: Contract) -> list[tuple[str, float] | None]:
    """The first four node features, with the model's own scales but for that of phi."""
    scales = dict(filter(None, reversed(node_columns(contract)))) | {"phi": np.pi}
    return [(name, scales.get(name, 1.0)) for name in ("r", "phi", "z", "eta")]


def edge_order(contract: Contract) -> EdgeOrder | None:
    """Where the model's edge features are ACTS's six, in any order and units."""
    frame = contract.signature.coordinates
    known = contract.profile.edge_formulas if contract.profile else []
    if not (known and isinstance(frame, Coordinates) and contract.signature.edge_features == 6):
        return None
    if sorted(feature.formula for feature in known) != sorted(EDGE_FEATURES):
        return None
    r, phi, z, eta = config_of(contract)["featureScales"][:4]
    in_acts = dict(
        zip(EDGE_FEATURES, (1 / r, 1 / phi, 1 / z, 1 / eta, r / phi, 1 / phi), strict=True)
    )
    factors = [feature.scale / in_acts[feature.formula] for feature in known]
    return EdgeOrder(
        [EDGE_FEATURES.index(feature.formula) for feature in known],
        [1.0 if abs(factor - 1) < 1e-4 else factor for factor in factors],
    )
