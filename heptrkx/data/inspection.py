"""Counts, sizes and feature ranges of any data."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.excerpt import excerpt_of
from heptrkx.data.frames import LARGEST_Z, find_frame, is_plausible
from heptrkx.data.geometric_features import Feature
from heptrkx.data.indexing import evenly_spaced
from heptrkx.data.messages import tell
from heptrkx.data.profile import STRETCHED_PHI, STRETCHED_PHI_REMEDY, profile_of
from heptrkx.data.sizes import spread
from heptrkx.data.store import paths
from heptrkx.data.store.reader import Store
from heptrkx.settings.data import DataSettings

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
    excerpt = excerpt_of(dataset, checked=False)
    coordinates, _, problem = find_frame(dataset, excerpt, settings)
    profile = profile_of(dataset, excerpt, coordinates)
    if profile.phi_is_stretched:
        problem = f"{STRETCHED_PHI}. {STRETCHED_PHI_REMEDY}"
    if coordinates and not is_plausible(coordinates, excerpt.nodes):
        problem = "some values cannot be a radius and an angle; data.coordinates says what they are"
    elif (z := max(map(abs, profile.positions.get("z", [])), default=0)) > LARGEST_Z:
        problem = f"z reaches {z:.3g} mm, which is beyond any detector"
    sample = evenly_spaced(len(dataset), _RANGE_GRAPHS)
    held = {path for store in dataset.stores for path in store.tables}
    over = settings.is_oversize(dataset.n_nodes, dataset.n_edges)
    return {
        "graphs": len(dataset),
        "nodes": int(dataset.n_nodes.sum()),
        "edges": edges,
        "true_edges": true if labelled.any() else None,
        "true_fraction": true / labelled_edges if labelled_edges else None,
        "labelled_graphs": int(labelled.sum()),
        "nodes_per_graph": spread(dataset.n_nodes),
        "edges_per_graph": spread(dataset.n_edges),
        "node_features": _ranges(dataset, paths.NODE_FEATURES, sample, profile.node_formulas),
        "edge_features": _ranges(dataset, paths.EDGE_FEATURES, sample, profile.edge_formulas),
        "ranges_from_graphs": len(sample),
        "coordinates": coordinates and str(coordinates),
        "coordinates_problem": problem,
        "ranges": {
            name: {"min": own[0], "max": own[-1]} for name, own in profile.positions.items() if own
        },
        "inward_share": profile.inward_share,
        "truth_pt_cut": profile.truth_pt_cut,
        "columns": sorted(
            f"{paths.kind_of(path)}/{name}" for path in held if (name := paths.column_name(path))
        ),
        "dropped": int(over.sum()),
        "dropped_edge_share": float(dataset.n_edges[over].sum() / max(edges, 1)),
        "skipped": [each for store in dataset.stores for each in store.notes.get("skipped", [])],
    }


def _ranges(
    dataset: Dataset, name: str, graph_ids: np.ndarray, known: list[Feature]
) -> list[dict[str, Any]]:
    width = dataset.stores[0].width(name)
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for graph_id in graph_ids if width else ():
        store, local = dataset.locate(graph_id)
        for values in store.blocks(name, local):
            low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
    ranges: list[dict[str, Any]] = [
        {"min": a, "max": b} if a <= b else {"min": None, "max": None}
        for a, b in zip(low.tolist(), high.tolist(), strict=True)
    ]
    for feature in known:
        ranges[feature.column]["is"] = feature.formula
    return ranges
