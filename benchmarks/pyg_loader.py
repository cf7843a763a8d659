"""PyTorch Geometric's NeighborLoader, for benchmarks/sampler.py. It runs in its own environment.

For each line on stdin, `structure` or `features`, it loads one epoch and prints a line of JSON.
"""

import json
import sys
import time

import numpy as np
import torch
import torch_geometric
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader


def main() -> None:
    saved = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
    both_ways = torch.cat([saved["edges"], saved["edges"].flip(0)], dim=1)
    graphs = {
        "structure": Data(edge_index=both_ways, num_nodes=len(saved["nodes"])),
        "features": Data(edge_index=both_ways, x=saved["nodes"], y=saved["labels"]),
    }
    fanout, batch = saved["fanout"].tolist(), int(saved["batch"])
    loaders = {
        name: NeighborLoader(graph, fanout, saved["seeds"], batch_size=batch, shuffle=True)
        for name, graph in graphs.items()
    }
    backend = "pyg-lib" if torch_geometric.typing.WITH_PYG_LIB else "torch-sparse"
    print(json.dumps(f"PyTorch Geometric {torch_geometric.__version__} on {backend}"), flush=True)
    for line in sys.stdin:
        began = time.perf_counter()
        edges = sum(each.num_edges for each in loaders[line.strip()])
        print(json.dumps([time.perf_counter() - began, edges]), flush=True)


if __name__ == "__main__":
    main()
