"""What an exported model takes and gives, which is what ACTS expects of an edge classifier."""

from collections.abc import Iterator

import numpy as np

from heptrkx import __version__
from heptrkx.graph import EventGraph, Inputs
from heptrkx.runs.folder import Record

OUTPUT = "logits"
Shape = tuple[int | str, ...]  # a name stands for a size that is free


def signature(inputs: Inputs) -> dict[str, tuple[type, Shape]]:
    """The inputs in their order, which is all that ACTS goes by."""
    found: dict[str, tuple[type, Shape]] = {
        "node_features": (np.float32, ("N", inputs.node_features)),
        "edge_index": (np.int64, (2, "E")),
    }
    if inputs.edge_features:
        found["edge_features"] = np.float32, ("E", inputs.edge_features)
    return found


def arguments(graph: EventGraph, inputs: Inputs) -> dict[str, np.ndarray]:
    arrays = graph.nodes, [graph.senders, graph.receivers], graph.edge_features
    return {
        name: np.asarray(array, dtype)
        for (name, (dtype, _)), array in zip(signature(inputs).items(), arrays, strict=False)
    }


def note(record: Record, step: int, cut: float) -> str:
    inputs, model = record.inputs, record.config.model
    columns = ["as in the training files"] * inputs.node_features
    if where := inputs.coordinates:
        names = "r in mm", "phi in radians", "z in mm"
        for name, at, scale in zip(names, where.columns, where.scales, strict=True):
            columns[at] = f"{name}, divided by {scale:.9g}"
    details = {
        "node_features": [f"column {at}: {text}" for at, text in enumerate(columns)],
        "edge_index": ["row 0: senders; row 1: receivers; the same way round as in training"],
        "edge_features": ["as in the training files"],
    }
    lines = [
        f"Edge classifier `{model.name}` (width {model.hidden}, depth {model.steps}) after {step} "
        f"training steps, from heptrkx {__version__}.",
        "",
        "Inputs, in this order, for any number of nodes N and edges E:",
    ]
    for name, (dtype, shape) in signature(inputs).items():
        lines.append(f"  {name}: {np.dtype(dtype)} [{', '.join(map(str, shape))}]")
        lines += [f"    {detail}" for detail in details[name]]
    lines += [
        "All further scaling, and every derived feature, is inside the model.",
        "",
        f"Output: {OUTPUT}, float32 [E], in the order of edge_index. The score is their sigmoid.",
        f"The run builds tracks from the edges that score above {cut}.",
    ]
    return "\n".join(lines) + "\n"


def probes(record: Record) -> Iterator[EventGraph]:
    """Graphs of several sizes, with shared receivers, lone nodes and no edges at all."""
    inputs, rng = record.inputs, np.random.default_rng(0)
    for n_nodes, n_edges in ((1, 0), (4, 9), (700, 2000)):
        nodes = rng.uniform(-1, 1, (n_nodes, inputs.node_features))
        if where := inputs.coordinates:
            hits = rng.uniform([30, -np.pi, -300], [180, np.pi, 300], (n_nodes, 3))
            nodes[:, list(where.columns)] = hits / where.scales
        senders, receivers = rng.integers(n_nodes, size=(2, n_edges))
        yield EventGraph(
            nodes,
            senders,
            receivers,
            edge_features=rng.random((n_edges, inputs.edge_features)) if inputs[1] else None,
            name=f"a made-up graph of {n_edges} edges",
            coordinates=record.data_coordinates,
        )
