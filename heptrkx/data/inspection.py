"""Counts, sizes and feature ranges of any data."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.ingest import tell
from heptrkx.data.store import paths
from heptrkx.data.store.reader import Store
from heptrkx.settings.sections import DataSettings

_QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "99%": 0.99, "max": 1}
_BINS = 10
_RANGE_GRAPHS = 500  # feature ranges come from at most this many graphs, evenly spaced


def report_written(path: Path) -> dict[str, Any]:
    """What a command says of the store that it has just written."""
    store = Store(path)
    tell(store.notes)
    with closing(Dataset([store], str(path))) as dataset:
        return describe(dataset, DataSettings()) | store.notes.get("construction", {})


def describe(dataset: Dataset, settings: DataSettings) -> dict[str, Any]:
    labelled = dataset.has(paths.LABELS)
    edges, true = int(dataset.n_edges.sum()), int(dataset.true_edges.sum())
    labelled_edges = int(dataset.n_edges[labelled].sum())
    coordinates = settings.resolve_coordinates(dataset.coordinates)
    sample = np.unique(
        np.linspace(0, len(dataset) - 1, min(len(dataset), _RANGE_GRAPHS)).astype(int)
    )
    held = {path for store in dataset.stores for path in store.tables}
    over = settings.is_oversize(dataset.n_nodes, dataset.n_edges)
    return {
        "graphs": len(dataset),
        "nodes": int(dataset.n_nodes.sum()),
        "edges": edges,
        "true_edges": true if labelled.any() else None,
        "true_fraction": true / labelled_edges if labelled_edges else None,
        "labelled_graphs": int(labelled.sum()),
        "nodes_per_graph": _spread(dataset.n_nodes),
        "edges_per_graph": _spread(dataset.n_edges),
        "node_features": _ranges(dataset, paths.NODE_FEATURES, sample),
        "edge_features": _ranges(dataset, paths.EDGE_FEATURES, sample),
        "ranges_from_graphs": len(sample),
        "coordinates": coordinates and str(coordinates),
        "columns": sorted(
            f"{paths.kind_of(path)}/{name}" for path in held if (name := paths.column_name(path))
        ),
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


def _ranges(dataset: Dataset, name: str, graph_ids: np.ndarray) -> list[dict[str, float | None]]:
    width = dataset.stores[0].width(name)
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for graph_id in graph_ids if width else ():
        values = dataset.rows(name, graph_id)
        low = np.minimum(low, values.min(axis=0, initial=np.inf))
        high = np.maximum(high, values.max(axis=0, initial=-np.inf))
    return [
        {"min": a, "max": b} if a <= b else {"min": None, "max": None}
        for a, b in zip(low.tolist(), high.tolist(), strict=True)
    ]
