"""What an exported model takes and gives, which is what ACTS expects of an edge classifier."""

from collections.abc import Iterator

import numpy as np

from heptrkx.graph import EventGraph, Signature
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


def arguments(graph: EventGraph, signature: Signature) -> dict[str, np.ndarray]:
    arrays = graph.nodes, [graph.senders, graph.receivers], graph.edge_features
    return {
        name: np.asarray(array, dtype)
        for (name, (dtype, _)), array in zip(input_types(signature).items(), arrays, strict=False)
    }


def note(manifest: Manifest, step: int, cut: float) -> str:
    signature, model = manifest.signature, manifest.config.model
    columns = ["as in the training files"] * signature.node_features
    if where := signature.coordinates:
        names = "r in mm", "phi in radians", "z in mm"
        for name, at, scale in zip(names, where.columns, where.scales, strict=True):
            columns[at] = f"{name}, divided by {scale:.9g}"
    details = {
        "node_features": [f"column {at}: {text}" for at, text in enumerate(columns)],
        "edge_index": ["row 0: senders; row 1: receivers; the same way round as in training"],
        "edge_features": ["as in the training files"],
    }
    lines = [
        f"Edge classifier `{model.name}` (width {model.hidden}, {model.steps} hops) after {step} "
        f"training steps, from heptrkx {__version__}.",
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
    return "\n".join(lines) + "\n"


def probes(manifest: Manifest) -> Iterator[EventGraph]:
    """Graphs of several sizes, with shared receivers, lone nodes and no edges at all."""
    signature, rng = manifest.signature, np.random.default_rng(0)
    for n_nodes, n_edges in ((1, 0), (4, 9), (700, 2000)):
        nodes = rng.uniform(-1, 1, (n_nodes, signature.node_features))
        if where := signature.coordinates:
            hits = rng.uniform([30, -np.pi, -300], [180, np.pi, 300], (n_nodes, 3))
            nodes[:, list(where.columns)] = hits / where.scales
        senders, receivers = rng.integers(n_nodes, size=(2, n_edges))
        yield EventGraph(
            nodes,
            senders,
            receivers,
            edge_features=rng.random((n_edges, signature.edge_features))
            if signature.edge_features
            else None,
            name=f"a made-up graph of {n_edges} edges",
            coordinates=manifest.data_coordinates,
        )
