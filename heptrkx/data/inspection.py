"""`heptrkx inspect`: counts, sizes and feature ranges of any data."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.ingest import tell
from heptrkx.data.opening import open_dataset
from heptrkx.data.sources import DataSource
from heptrkx.data.store.reader import Store
from heptrkx.settings.loading import ConfigSource, Overrides, load_config
from heptrkx.settings.sections import DataSettings

_QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "99%": 0.99, "max": 1}
_BINS = 10
_RANGE_EVENTS = 500  # feature ranges come from at most this many events, evenly spaced


def inspect(
    data: DataSource, config: ConfigSource = None, overrides: Overrides = ()
) -> dict[str, Any]:
    """Describe the data, and what `data.max_nodes` and `data.max_edges` would leave out of it."""
    settings = load_config(config, overrides).data
    with closing(open_dataset(data, "data", settings)) as dataset:
        return _describe(dataset, settings)


def report_written(path: Path) -> dict[str, Any]:
    """What a command says of the store that it has just written."""
    store = Store(path)
    tell(store.notes)
    with closing(Dataset([store], str(path))) as dataset:
        return _describe(dataset, DataSettings()) | store.notes.get("construction", {})


def oversize(dataset: Dataset, settings: DataSettings) -> np.ndarray:
    """bool [events]: over `data.max_nodes` or `data.max_edges`."""
    too_many_nodes = dataset.n_nodes > (settings.max_nodes or math.inf)
    return too_many_nodes | (dataset.n_edges > (settings.max_edges or math.inf))


def _describe(dataset: Dataset, settings: DataSettings) -> dict[str, Any]:
    labelled = dataset.has("edges/labels")
    edges, true = int(dataset.n_edges.sum()), int(dataset.true_edges.sum())
    labelled_edges = int(dataset.n_edges[labelled].sum())
    coordinates = settings.resolve_coordinates(dataset.coordinates)
    sample = np.unique(
        np.linspace(0, len(dataset) - 1, min(len(dataset), _RANGE_EVENTS)).astype(int)
    )
    names = {name for store in dataset.stores for name in store.tables if "/columns/" in name}
    over = oversize(dataset, settings)
    return {
        "graphs": len(dataset),
        "nodes": int(dataset.n_nodes.sum()),
        "edges": edges,
        "true_edges": true if labelled.any() else None,
        "true_fraction": true / labelled_edges if labelled_edges else None,
        "labelled_graphs": int(labelled.sum()),
        "nodes_per_graph": _spread(dataset.n_nodes),
        "edges_per_graph": _spread(dataset.n_edges),
        "node_features": _ranges(dataset, "nodes/features", sample),
        "edge_features": _ranges(dataset, "edges/features", sample),
        "ranges_from_graphs": len(sample),
        "coordinates": coordinates and str(coordinates),
        "columns": sorted(name.replace("/columns", "") for name in names),
        "dropped": int(over.sum()),
        "dropped_edge_share": float(dataset.n_edges[over].sum() / max(edges, 1)),
        "skipped": [each for store in dataset.stores for each in store.notes.get("skipped", [])],
    }


def _spread(sizes: np.ndarray) -> dict[str, Any]:
    low, span = int(sizes.min()), int(np.ptp(sizes)) + 1
    width = math.ceil(span / _BINS)
    counts = np.bincount((sizes - low) // width).tolist()
    quantiles = {name: round(float(np.quantile(sizes, at))) for name, at in _QUANTILES.items()}
    bins = [
        {"from": low + at * width, "to": low + (at + 1) * width - 1, "graphs": count}
        for at, count in enumerate(counts)
    ]
    return quantiles | {"histogram": bins}


def _ranges(dataset: Dataset, name: str, events: np.ndarray) -> list[dict[str, float | None]]:
    width = dataset.stores[0].width(name)
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for event in events if width else ():
        values = dataset.rows(name, event)
        low = np.minimum(low, values.min(axis=0, initial=np.inf))
        high = np.maximum(high, values.max(axis=0, initial=-np.inf))
    return [
        {"min": a, "max": b} if a <= b else {"min": None, "max": None}
        for a, b in zip(low.tolist(), high.tolist(), strict=True)
    ]
