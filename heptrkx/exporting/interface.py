"""What an exported model takes and gives, which is what ACTS expects of an edge classifier."""

from collections.abc import Iterator

import numpy as np

from heptrkx.event.graph import EventGraph, Signature
from heptrkx.exporting import acts
from heptrkx.runs.contract import Contract
from heptrkx.runs.manifest import Manifest
from heptrkx.version import __version__

OUTPUT = "logits"
Shape = tuple[int | str, ...]  # a name stands for a size that is free


def input_types(signature: Signature) -> dict[str, tuple[type, Shape]]:
    """The inputs in their order, which is all that ACTS goes by."""
    found: dict[str, tuple[type, Shape]] = {
        "node_features": (np.float32, ("N", signature.node_features)),
        "edge_index": (np.int64, (2, "E")),
    }
    if signature.edge_features:
        found["edge_features"] = np.float32, ("E", signature.edge_features)
    return found


def arguments(graph: EventGraph, contract: Contract) -> dict[str, np.ndarray]:
    """Of a graph with the run's own features."""
    features, order = graph.edge_features, acts.edge_order(contract)
    if order and features is not None:
        features = order.to_acts(features)
    arrays = graph.nodes, [graph.senders, graph.receivers], features
    types = input_types(contract.signature)
    return {
        name: np.asarray(array, dtype)
        for (name, (dtype, _)), array in zip(types.items(), arrays, strict=False)
    }


def note(manifest: Manifest, step: int, cut: float, ending: list[str] | None = None) -> str:
    """It ends with what ACTS needs to know, unless it is given another `ending`."""
    contract, model = manifest.contract, manifest.config.model
    signature = contract.signature
    direction = "either way round" if signature.turns_edges else "the same way round as in training"
    details = {
        "node_features": [
            f"column {at}: {_describe(column)}"
            for at, column in enumerate(acts.node_columns(contract))
        ],
        "edge_index": [f"row 0: senders; row 1: receivers; {direction}"],
        "edge_features": _edge_features(contract),
    }
    size = f" (width {model.hidden}, {model.steps} hops)" if model.built_in else ""
    lines = [
        f"Edge classifier `{model.name}`{size} after {step} training steps, from heptrkx "
        f"{__version__}.",
        "",
        "Inputs, in this order, for any number of nodes N and edges E:",
    ]
    for name, (dtype, shape) in input_types(signature).items():
        lines.append(f"  {name}: {np.dtype(dtype)} [{', '.join(map(str, shape))}]")
        lines += [f"    {detail}" for detail in details[name]]
    lines += [
        "All further scaling, and every derived feature, is inside the model.",
        "",
        f"Output: {OUTPUT}, float32 [E], in the order of edge_index. The score is their sigmoid.",
        f"The run builds tracks from the edges that score above {cut}.",
    ]
    if pt := contract.profile and contract.profile.truth_pt_cut:
        lines.append(f"Truth chose its training hits, by pT above {pt:.3g} GeV.")
    return "\n".join([*lines, "", *(ending or _for_acts(contract))]) + "\n"


def _describe(column: tuple[str, float] | None) -> str:
    if column is None:
        return "as in the training files"
    name, scale = column
    unit = " in radians" if name == "phi" else " in mm" if name in ("r", "x", "y", "z") else ""
    return f"{name}{unit}, divided by {scale:.9g}"


def _edge_features(contract: Contract) -> list[str]:
    if acts.edge_order(contract):
        return [
            f"as ACTS computes them from the scaled node features: {', '.join(acts.EDGE_FEATURES)}"
        ]
    known = contract.profile.edge_formulas if contract.profile else []
    meanings = [f"column {at}: {formula}, times {scale:.6g}" for at, formula, scale in known]
    return ["as in the training files", *meanings]


def _for_acts(contract: Contract) -> list[str]:
    names, scales, selected = acts.config_of(contract).values()
    if None in names:
        column = selected.index(names.index(None))
        return [f"ACTS has no node feature that is known to be column {column}."]
    lines = [
        "In the config of ACTS's track finding, whose module map reads the first four features:",
        f"  nodeFeatures = [{', '.join(f'NodeFeature.{name}' for name in names)}]",
        f"  featureScales = [{', '.join(f'{scale:.9g}' for scale in scales)}]",
    ]
    if selected != list(range(len(names))):
        lines += [
            "In that of its edge classifier, to give this model only its own:",
            f"  selectedFeatures = {selected}",
        ]
    if contract.signature.edge_features and not acts.edge_order(contract):
        lines.append("ACTS cannot supply these edge features: it has only its module map's six.")
    return lines


def probes(manifest: Manifest) -> Iterator[EventGraph]:
    """Graphs of several sizes, with shared receivers, lone nodes and no edges at all."""
    signature, rng = manifest.contract.signature, np.random.default_rng(0)
    for n_nodes, n_edges in ((1, 0), (4, 9), (700, 2000)):
        nodes = rng.uniform(-1, 1, (n_nodes, signature.node_features))
        if where := signature.coordinates:
            hits = rng.uniform([30, -np.pi, -300], [180, np.pi, 300], (n_nodes, 3))
            nodes[:, list(where.columns)] = where.features(*hits.T)
        senders, receivers = rng.integers(n_nodes, size=(2, n_edges))
        yield EventGraph(
            nodes,
            senders,
            receivers,
            edge_features=rng.random((n_edges, signature.edge_features))
            if signature.edge_features
            else None,
            name=f"a made-up graph of {n_edges} edges",
        )
