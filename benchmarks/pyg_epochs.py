"""PyTorch Geometric's sampled training, for benchmarks/convolutions.py, in its own environment.

For each line of JSON on stdin, [model, variant, workers], it prints the seconds of an epoch.
"""

import itertools
import json
import sys
import time
import warnings
from typing import Any

import numpy as np
import torch
import torch_geometric
from torch_geometric import nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

WIDTH, HEADS = 256, 4


class Trimmed(torch.nn.Module):
    """PyG's own models, which call `trim_to_layer` when they are given the sizes of the hops."""

    def __init__(self, name: str, features: int, layers: int) -> None:
        super().__init__()
        kind = {"gcn": nn.GCN, "sage": nn.GraphSAGE, "gat": nn.GAT}[name]
        self.layers = kind(features, WIDTH, layers, **({"heads": HEADS} if name == "gat" else {}))

    def forward(self, batch: Any) -> torch.Tensor:
        x = self.layers(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        return x[: batch.batch_size].relu()


class ByHand(torch.nn.Module):
    """Each layer computes only the rows that the next reads, and sums by a sparse product."""

    def __init__(self, name: str, features: int, layers: int) -> None:
        super().__init__()
        make = {
            "gcn": lambda inputs: torch.nn.Linear(inputs, WIDTH),
            "sage": lambda inputs: nn.SAGEConv(inputs, WIDTH),
            "gat": lambda inputs: nn.GATConv(inputs, WIDTH // HEADS, HEADS),
        }[name]
        self.name = name
        self.layers = torch.nn.ModuleList(map(make, [features, *[WIDTH] * (layers - 1)]))

    def forward(self, batch: Any) -> torch.Tensor:
        x, norm = batch.x, (batch.degree + 1).rsqrt()
        nodes, edges = np.cumsum(batch.num_sampled_nodes), np.cumsum(batch.num_sampled_edges)
        for layer, count, stop in zip(self.layers, nodes[-2::-1], edges[::-1], strict=True):
            source, to = index = batch.edge_index[:, :stop]  # sorted by `to`
            if self.name == "gat":
                x = layer((x, x[:count]), index).relu()
                continue
            starts = torch.searchsorted(to, torch.arange(count + 1))
            weights = norm[source] if self.name == "gcn" else torch.ones(stop)
            matrix = torch.sparse_csr_tensor(starts, source, weights, (count, len(x)))
            if self.name == "sage":
                x = layer((x, x[:count]), matrix).relu()
            else:
                own = norm[:count, None]
                x = layer((torch.sparse.mm(matrix, x, "sum") + x[:count] * own) * own).relu()
        return x


def main() -> None:
    warnings.filterwarnings("ignore", "Sparse CSR")
    saved = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
    both_ways = torch.cat([saved["edges"], saved["edges"].flip(0)], dim=1)
    degree = torch.bincount(both_ways[0], minlength=len(saved["nodes"])).float()
    graph = Data(edge_index=both_ways, x=saved["nodes"], y=saved["labels"], degree=degree)
    fanout, options = saved["fanout"].tolist(), {"batch_size": int(saved["batch"]), "shuffle": True}
    loaders = [
        NeighborLoader(
            graph, fanout, saved["seeds"], num_workers=x, persistent_workers=x > 0, **options
        )
        for x in (0, 1)
    ]
    about = f"PyTorch Geometric {torch_geometric.__version__} on PyTorch {torch.__version__}"
    print(json.dumps(f"{about}, with {torch.get_num_threads()} threads"), flush=True)
    for name, variant, workers in map(json.loads, sys.stdin):
        body = (Trimmed if variant == "trimmed" else ByHand)(name, graph.num_features, len(fanout))
        model = torch.nn.Sequential(body, torch.nn.Linear(WIDTH, int(graph.y.max()) + 1))
        optimiser = torch.optim.Adam(model.parameters(), 1e-2)
        # One batch warms it up, and lets a worker get ahead as it would in a long epoch.
        batches = itertools.chain.from_iterable([loaders[workers]] * 2)
        times = []
        for batch in itertools.islice(batches, len(loaders[workers]) + 1):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
            optimiser.step()
            times.append(time.perf_counter())
        print(json.dumps(times[-1] - times[0]), flush=True)


if __name__ == "__main__":
    main()
