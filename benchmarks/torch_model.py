"""The original architecture in PyTorch, as tracking codes write it: a baseline."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class TorchModel(nn.Module):
    def __init__(self, weights: Mapping[str, np.ndarray], steps: int, checkpointed: bool) -> None:
        """`weights` are named as `weights.unfactored` names them."""
        super().__init__()
        self.steps, self.checkpointed = steps, checkpointed

        def linear(name: str, number: str) -> nn.Linear:
            layer = nn.Linear(*weights[f"{name}/w{number}"].shape)
            layer.weight.data = torch.tensor(weights[f"{name}/w{number}"].T.copy())
            layer.bias.data = torch.tensor(weights[f"{name}/b{number}"])
            return layer

        self.encode_node, self.encode_edge, self.node, self.edge = (
            nn.Sequential(linear(name, "1"), nn.ReLU(True), linear(name, "2"), nn.ReLU(True))
            for name in ("encode_node", "encode_edge", "node", "edge")
        )
        self.score = linear("score", "")

    def forward(self, x: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        """[steps, E] logits."""

        def ends(nodes: Tensor) -> list[Tensor]:
            return [nodes.index_select(0, receivers), nodes.index_select(0, senders)]

        def step(nodes: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
            edges = torch.cat([first_edges, edges], dim=1)
            zeros = edges.new_zeros(len(nodes), edges.shape[1])
            sums = [zeros.index_add(0, end, edges) for end in (receivers, senders)]
            nodes = self.node(torch.cat([*sums, first_nodes, nodes], dim=1))
            return nodes, self.edge(torch.cat([edges, *ends(nodes)], dim=1))

        nodes = first_nodes = self.encode_node(x)
        edges = first_edges = self.encode_edge(torch.cat(ends(nodes), dim=1))
        logits = []
        for _ in range(self.steps):
            if self.checkpointed:
                nodes, edges = checkpoint(step, nodes, edges, use_reentrant=False)
            else:
                nodes, edges = step(nodes, edges)
            logits.append(self.score(edges)[:, 0])
        return torch.stack(logits)
