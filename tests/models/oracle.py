"""The default model, stated again from docs/models.md in plain float64 NumPy.

It shares no code with the package, and only takes the weights by their names. Nothing is factored:
each perceptron reads its inputs joined side by side.
"""

import dataclasses

import numpy as np


def derived(r, phi, z, senders, receivers):
    """Node and edge inputs, from mm and radians. Segments have dr != 0."""
    eta = -np.log(np.tan(np.arctan2(r, z) / 2))
    dr, dz, deta = (each[receivers] - each[senders] for each in (r, z, eta))
    dphi = np.angle(np.exp(1j * (phi[receivers] - phi[senders])))
    z0 = z[senders] - r[senders] * dz / dr
    direction = np.stack([dr, dz, dphi * (r[senders] + r[receivers]) / 2])
    cosines = direction / np.linalg.norm(direction, axis=0) * [[1], [1], [20]]
    squashed = np.arcsinh([5 * deta, dphi / dr / 2e-4, z0 / 100])
    edges = [dr / 100, dz / 200, 50 * dphi, *squashed, *cosines]
    return np.transpose([r / 100, z / 500, eta / 2]), np.transpose(edges)


def perceptron(weights, name, *inputs):
    matrices = [
        weights[key]
        for part in ("w1", "receiver", "sender")
        if (key := f"{name}/{part}") in weights
    ]
    hidden = np.hstack(inputs) @ np.vstack(matrices) + weights[f"{name}/b1"]
    out = hidden / (1 + np.exp(-hidden)) @ weights[f"{name}/w2"] + weights[f"{name}/b2"]
    if f"{name}/gain" not in weights:
        return out
    normal = (out - out.mean(axis=1, keepdims=True)) / np.sqrt(
        out.var(axis=1, keepdims=True) + 1e-5
    )
    return normal * weights[f"{name}/gain"] + weights[f"{name}/shift"]


def logits(weights, graph, on_nodes=False):
    senders, receivers = graph.senders, graph.receivers
    nodes = graph.nodes.astype(float)
    edges = np.zeros((graph.n_edges, 0)) if graph.edge_features is None else graph.edge_features
    if where := graph.coordinates:
        columns = [where.r, where.phi, where.z]
        positions = nodes[:, columns] * [where.r_scale, where.phi_scale, where.z_scale]
        of_nodes, of_edges = derived(*positions.T, senders, receivers)
        nodes = np.hstack([of_nodes, np.delete(nodes, columns, axis=1)])
        edges = np.hstack([of_edges, edges])
    nodes = perceptron(weights, "encode_node", nodes)
    ends = [] if where else [nodes[receivers], nodes[senders]]
    edges = perceptron(weights, "encode_edge", edges, *ends)
    into, out_of = (np.arange(graph.n_nodes)[:, None] == end for end in (receivers, senders))
    for hop in range(len(weights["steps/edge/w1"])):
        own = {name: value[hop] for name, value in weights.items() if name.startswith("steps/")}
        edges = edges + perceptron(own, "steps/edge", edges, nodes[receivers], nodes[senders])
        nodes = nodes + perceptron(own, "steps/node", nodes, into @ edges, out_of @ edges)
    if on_nodes:
        return perceptron(weights, "score", nodes)
    return perceptron(weights, "score", edges, nodes[receivers], nodes[senders])[:, 0]


def outwards(graph):
    """With each edge from the hit of lesser r to that of greater, as a new run has them."""
    r, ends = graph.nodes[:, graph.coordinates.r], (graph.senders, graph.receivers)
    inward = r[graph.senders] > r[graph.receivers]
    senders, receivers = np.where(inward, ends[::-1], ends)
    return dataclasses.replace(graph, senders=senders, receivers=receivers)


def mean_loss(weights, graphs, true_edge_weight):
    """Cross-entropy, as a weighted mean over the edges of all `graphs`."""
    labels = np.concatenate([graph.labels for graph in graphs])
    scores = 1 / (1 + np.exp(-np.concatenate([logits(weights, graph) for graph in graphs])))
    losses = -np.log(np.where(labels, scores, 1 - scores))
    return np.average(losses, weights=np.where(labels, true_edge_weight, 1))
