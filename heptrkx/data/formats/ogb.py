"""The Open Graph Benchmark's folder for a node-property data set: `raw/` and `split/<kind>/`."""

import io
from pathlib import Path

import numpy as np

from heptrkx.data.formats import containers, npz
from heptrkx.errors import InputError
from heptrkx.graph import SPLITS, EventGraph, as_indices


def recognises(folder: Path) -> bool:
    return any((folder / "raw" / name).exists() for name in ("edge.csv.gz", "edge.csv", "data.npz"))


def read(folder: Path) -> EventGraph:
    if (folder / "raw/data.npz").exists():  # the binary layout of the largest sets
        edges, nodes = (
            _array(folder / "raw/data.npz", name) for name in ("edge_index", "node_feat")
        )
        labels = _array(folder / "raw/node-label.npz", "node_label")
    else:
        edges, nodes = (
            _table(folder, "raw/edge", np.int64).T,
            _table(folder, "raw/node-feat", np.float32),
        )
        labels = _table(folder, "raw/node-label", np.float64)
    if len(edges) != 2:
        raise InputError(f"raw/edge has {len(edges)} columns, not sender and receiver")
    if labels.shape != (len(nodes), 1):
        raise InputError(
            f"raw/node-label has shape {labels.shape}, not one class for each of {len(nodes)} nodes"
        )
    columns = {"label": np.nan_to_num(labels[:, 0], nan=-1)}
    kinds = sorted(path.name for path in (folder / "split").glob("*") if path.is_dir())
    if len(kinds) > 1:
        raise InputError(f"split/ has {', '.join(kinds)}, and it cannot be told which to use")
    if kinds:
        columns["split"] = split = np.full(len(nodes), -1)
        for part, code in SPLITS.items():
            name = f"split/{kinds[0]}/{part}"
            rows = as_indices(name, _table(folder, name, np.int64).ravel(), len(nodes), "nodes")
            if (split[rows] >= 0).any():
                raise InputError(f"{name} shares a node with another split")
            split[rows] = code
    return EventGraph(nodes, edges[0], edges[1], node_columns=columns)


def _array(path: Path, name: str) -> np.ndarray:
    with containers.opened(path) as file, containers.Zip(file) as archive:
        return next(npz.read(archive))[name]


def _table(folder: Path, name: str, dtype: type) -> np.ndarray:
    import pandas as pd

    path = next(
        (p for p in (folder / f"{name}.csv.gz", folder / f"{name}.csv") if p.exists()), None
    )
    if path is None:
        raise InputError(f"has no {name}.csv.gz")
    with containers.opened(path) as file:
        text = io.BytesIO(b"".join(containers.blocks(file, name)))
    try:
        return pd.read_csv(text, header=None, dtype=dtype).to_numpy()
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} is not a table of numbers ({error})") from None
