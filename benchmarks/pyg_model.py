"""The default model in PyTorch Geometric, plainly and with a factored first layer: baselines."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

from heptrkx.event.graph import Coordinates, EventGraph

Arrays = Mapping[str, np.ndarray]


def as_data(graph: EventGraph) -> Data:
    """With edges turned outwards and their features derived, as a dataset would hold them."""
    r, phi, z = Coordinates().of(graph.nodes)
    rank = np.argsort(np.lexsort((phi, z, r)))
    ends = np.stack([graph.senders, graph.receivers])
    inner, outer = ends = np.where(rank[ends[0]] > rank[ends[1]], ends[::-1], ends)
    eta = np.arcsinh(z / r)
    dr, dphi, dz, deta = (each[outer] - each[inner] for each in (r, phi, z, eta))
    dphi = (dphi + np.pi) % (2 * np.pi) - np.pi
    per_dr, across = dr / (dr**2 + 1e-6), dphi * (r[inner] + dr / 2)
    length = np.sqrt(dr**2 + dz**2 + across**2 + 1e-6)
    z0 = z[inner] - r[inner] * dz * per_dr
    edges = [dr / 100, dz / 200, dphi * 50, *np.arcsinh([deta * 5, dphi * per_dr / 2e-4, z0 / 100])]
    edges += [dr / length, dz / length, across / length * 20]
    return Data(
        x=torch.tensor(np.stack([r / 100, z / 500, eta / 2], axis=1)).float(),
        edge_index=torch.tensor(ends.copy()).long(),
        edge_attr=torch.tensor(np.stack(edges, axis=1)).float(),
        y=torch.tensor(graph.labels).float(),
    )


def linear(matrix: np.ndarray, bias: np.ndarray | None = None) -> nn.Linear:
    layer = nn.Linear(len(matrix), matrix.shape[1], bias=bias is not None)
    layer.weight.data = torch.tensor(matrix.T.copy())
    if bias is not None:
        layer.bias.data = torch.tensor(bias)
    return layer


def after_first_layer(weights: Arrays, name: str) -> nn.Sequential:
    layers = nn.Sequential(nn.SiLU(), linear(weights[f"{name}/w2"], weights[f"{name}/b2"]))
    if f"{name}/gain" in weights:
        norm = nn.LayerNorm(len(weights[f"{name}/gain"]))
        norm.weight.data = torch.tensor(weights[f"{name}/gain"])
        norm.bias.data = torch.tensor(weights[f"{name}/shift"])
        layers.append(norm)
    return layers


def perceptron(weights: Arrays, name: str) -> nn.Sequential:
    first = linear(weights[f"{name}/w1"], weights[f"{name}/b1"])
    return nn.Sequential(first, after_first_layer(weights, name))


class PlainEdges(MessagePassing):
    """A perceptron of each edge beside its receiver and its sender."""

    def __init__(self, weights: Arrays, name: str) -> None:
        super().__init__()
        joined = np.concatenate([weights[f"{name}/{x}"] for x in ("w1", "receiver", "sender")])
        self.first = linear(joined, weights[f"{name}/b1"])
        self.rest = after_first_layer(weights, name)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        # edge_updater_type: (x: Tensor, edge_attr: Tensor)
        return self.edge_updater(edge_index, x=x, edge_attr=edge_attr)

    def edge_update(self, x_i: Tensor, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return self.rest(self.first(torch.cat([edge_attr, x_i, x_j], dim=1)))


class FactoredEdges(MessagePassing):
    """The same, with the nodes multiplied before they are gathered."""

    def __init__(self, weights: Arrays, name: str) -> None:
        super().__init__()
        self.first = linear(weights[f"{name}/w1"], weights[f"{name}/b1"])
        self.receiver = linear(weights[f"{name}/receiver"])
        self.sender = linear(weights[f"{name}/sender"])
        self.rest = after_first_layer(weights, name)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        # edge_updater_type: (to: Tensor, of: Tensor, edge_attr: Tensor)
        return self.edge_updater(
            edge_index, to=self.receiver(x), of=self.sender(x), edge_attr=edge_attr
        )

    def edge_update(self, to_i: Tensor, of_j: Tensor, edge_attr: Tensor) -> Tensor:
        return self.rest(self.first(edge_attr).add_(to_i).add_(of_j))


class PygModel(nn.Module):
    def __init__(self, weights: Arrays, factored: bool) -> None:
        """`weights` are named as in our checkpoints."""
        super().__init__()
        on_edges = FactoredEdges if factored else PlainEdges
        hops = [
            {name: value[at] for name, value in weights.items() if name.startswith("steps/")}
            for at in range(len(weights["steps/edge/w1"]))
        ]
        self.encode_node = perceptron(weights, "encode_node")
        self.encode_edge = perceptron(weights, "encode_edge")
        self.edges = nn.ModuleList(on_edges(hop, "steps/edge") for hop in hops)
        self.nodes = nn.ModuleList(perceptron(hop, "steps/node") for hop in hops)
        self.score = on_edges(weights, "score")

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        """[E] logits."""
        x, edge_attr = self.encode_node(x), self.encode_edge(edge_attr)
        for update_edges, update_nodes in zip(self.edges, self.nodes, strict=True):
            edge_attr = edge_attr + update_edges(x, edge_index, edge_attr)
            sums = [scatter(edge_attr, edge_index[end], dim_size=x.size(0)) for end in (1, 0)]
            x = x + update_nodes(torch.cat([x, *sums], dim=1))
        return self.score(x, edge_index, edge_attr)[:, 0]


def training_step(
    model: nn.Module, compiled: bool, rate: float, clip_norm: float
) -> tuple[Callable[[Data], Tensor], Callable[[Data], Tensor]]:
    """A step, which returns its loss on the device, and the logits alone."""
    forward = torch.compile(model, dynamic=True) if compiled else model
    adam = torch.optim.Adam(model.parameters(), rate, fused=True)

    def logits(data: Data) -> Tensor:
        return forward(data.x, data.edge_index, data.edge_attr)

    def step(data: Data) -> Tensor:
        loss = nn.functional.binary_cross_entropy_with_logits(logits(data), data.y)
        adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        adam.step()
        return loss.detach()

    return step, logits
