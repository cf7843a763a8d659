"""The Open Graph Benchmark's folder for a node-property data set: `raw/` and `split/<kind>/`."""

from pathlib import Path

import numpy as np

from heptrkx.data.formats import containers, npz
from heptrkx.data.formats.arrays import Arrays
from heptrkx.data.formats.truth import node_classes
from heptrkx.errors import InputError
from heptrkx.graph import SPLITS, EventGraph, as_indices


def recognises(folder: Path) -> bool:
    return any((folder / "raw" / name).exists() for name in ("edge.csv.gz", "edge.csv", "data.npz"))


def files(folder: Path) -> list[Path]:
    return sorted(path for part in ("raw/*", "split/*/*") for path in folder.glob(part))


def read(folder: Path) -> EventGraph:
    edge_features = None
    if (folder / "raw/data.npz").exists():  # the binary layout of the largest sets
        edges, nodes = (_array(folder, "data", name) for name in ("edge_index", "node_feat"))
        labels = _array(folder, "node-label", "node_label")
    else:
        edges = _table(folder, "raw/edge", np.int64).T
        nodes = _table(folder, "raw/node-feat", np.float32)
        labels = _table(folder, "raw/node-label", np.float64)
        if _find(folder, "raw/edge-feat"):
            edge_features = _table(folder, "raw/edge-feat", np.float32)
        for kind, count in (("node", len(nodes)), ("edge", edges.shape[1])):
            name = f"raw/num-{kind}-list"
            said = _table(folder, name, np.int64).ravel().tolist() if _find(folder, name) else None
            if said and said != [count]:
                raise InputError(f"{name} says {said[:3]}, but one graph of {count} was found")
    if edges.ndim != 2 or len(edges) != 2:
        raise InputError("raw/edge should have two columns, sender and receiver")
    given = {"raw/node-label": labels} | _masks(folder, len(nodes))
    columns = node_classes(Arrays.of(given), "raw/node-label", len(nodes))
    senders, receivers = (as_indices("raw/edge", ends, len(nodes), "nodes") for ends in edges)
    return EventGraph(nodes, senders, receivers, None, edge_features, node_columns=columns)


def _masks(folder: Path, n_nodes: int) -> dict[str, np.ndarray]:
    kinds = sorted(path.name for path in (folder / "split").glob("*") if path.is_dir())
    if len(kinds) > 1:
        raise InputError(f"split/ has {', '.join(kinds)}, and it cannot be told which to use")
    masks = {}
    for part in SPLITS if kinds else ():
        name = f"split/{kinds[0]}/{part}"
        mask = masks[f"{part}_mask"] = np.zeros(n_nodes, bool)
        mask[as_indices(name, _table(folder, name, np.int64).ravel(), n_nodes, "nodes")] = True
    return masks


def _array(folder: Path, stem: str, name: str) -> np.ndarray:
    try:
        with containers.opened(folder / f"raw/{stem}.npz") as file, containers.Zip(file) as archive:
            return next(npz.read(archive))[name]
    except (InputError, FileNotFoundError) as error:
        raise InputError(f"raw/{stem}.npz: {error}") from None


def _find(folder: Path, name: str) -> Path | None:
    paths = (folder / f"{name}{suffix}" for suffix in (".csv.gz", ".csv"))
    return next((path for path in paths if path.exists()), None)


def _table(folder: Path, name: str, dtype: type) -> np.ndarray:
    import pandas as pd

    if (path := _find(folder, name)) is None:
        raise InputError(f"has no {name}.csv.gz")
    with containers.opened(path) as file:
        try:
            containers.unpacked_size(file)
            return pd.read_csv(file, header=None, dtype=dtype, encoding="utf-8-sig").to_numpy()
        except (ValueError, OverflowError, EOFError) as error:
            raise InputError(f"{name} is not a whole table of numbers ({error})") from None
