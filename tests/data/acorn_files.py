"""Writes events as acorn saves them, with real PyTorch Geometric and Lightning.

`python -m tests.data.acorn_files tests/fixtures/acorn` made the copies that `make test` reads.
"""

import gzip
import sys
from pathlib import Path

# Two particles of three hits, and a noise hit.
R = [32.0, 72.0, 116.0, 33.0, 71.0, 115.0, 170.0]
PHI = [0.10, 0.11, 0.12, -2.0, -2.01, -2.02, 1.5]
Z = [10.0, 22.0, 36.0, -40.0, -90.0, -140.0, 300.0]
PARTICLES = [2**60 + 1, 2**60 + 2]
EDGES = [[0, 2, 3, 4, 0, 6], [1, 1, 4, 5, 4, 2]]
SEGMENTS = [[0, 1, 3, 4], [1, 2, 4, 5]]
WEIGHTS = [3.0, 3.0, 0.0, -2.0, 1.0, 1.0]


def event(hit, edge, track, weights, shift=0.0):
    import torch
    from lightning_fabric.utilities.data import AttributeDict
    from torch_geometric.data import Data

    r, phi = torch.tensor(R), torch.tensor(PHI)
    arrays = {
        f"{hit}r": r,
        f"{hit}phi": phi,
        f"{hit}z": torch.tensor(Z) + shift,
        f"{hit}x": r * phi.cos(),
        "hit_id": torch.arange(11, 18),
        "edge_index": torch.tensor(EDGES),
        f"{edge}y": torch.tensor([True, True, True, True, False, False]),
        f"{edge}scores": torch.full((6,), 0.5),
        weights: torch.tensor(WEIGHTS),
        "track_edges": torch.tensor(SEGMENTS),
        f"{track}particle_id": torch.tensor(PARTICLES).repeat_interleave(2),
        f"{track}{'particle_' if track else ''}pt": torch.tensor([1500.0, 1500, 2500, 2500]),
    }
    return Data(**arrays, num_nodes=7, event_id="000000001", config=[AttributeDict(stage="read")])


def write(folder):
    import torch
    from lightning_fabric.utilities.data import AttributeDict
    from torch_geometric.data import Batch

    def processed(*events):
        """A stage gets a batch from its loader, adds its settings, and saves that."""
        batch = Batch.from_data_list(list(events))
        batch.config.append(AttributeDict(stage="filter", cuts={"pt": [1000, None]}))
        return batch

    new = ("hit_", "edge_", "track_", "edge_weights")
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(event("", "", "", "weight"), folder / "old.pyg")
    torch.save(processed(event(*new)), folder / "new.pyg")
    torch.save(processed(event(*new), event(*new, shift=1.0)), folder / "two.pyg")
    with gzip.GzipFile(folder / "gzipped.pyg.gz", "wb", mtime=0) as file:
        torch.save(processed(event("", "", "", "weights")), file)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
