"""Exporting what comes before the network in a run from raw hits: its windows and filters."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from heptrkx.construction.triplets.edges import EDGE_FEATURES
from heptrkx.construction.triplets.kernel import Layers
from heptrkx.construction.triplets.method import CLUSTER_FEATURES
from heptrkx.errors import TrainingError
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.stages import FILTERS, Stages

_WINDOWS = "construction.json"
_TOLERANCE = 1e-3


def stage_paths(folder: RunFolder, network: Path, format: str) -> dict[str, Path]:
    """Where each goes: beside an ONNX file, or within a SavedModel's folder."""
    if not folder.construction.exists():
        return {}
    names = FILTERS[: len(Stages(folder).fitted().filters)]
    if format != "onnx":
        return {"construction": network / _WINDOWS} | {name: network / name for name in names}
    beside = {name: network.with_name(f"{network.stem}.{name}.onnx") for name in names}
    return {"construction": network.with_name(f"{network.stem}.{_WINDOWS}")} | beside


def write_stages(folder: RunFolder, paths: dict[str, Path], format: str) -> Iterator[float]:
    """Yields how far each filter that was written is from the layers that the search runs."""
    from heptrkx.exporting.formats import WRITERS, triplet_filter

    stages = Stages(folder)
    construction = stages.fitted()
    saved = {"filter_cut": construction.settings.filter_cut} | construction.to_json()
    paths["construction"].write_text(json.dumps(saved) + "\n")
    for at, layers in enumerate(construction.filters):
        own, about = stages.filters[at], f"The triplet filter of pass {at + 1}."
        exported = triplet_filter(own.manifest(), own.checkpoints.chosen("latest").weights)
        loaded = WRITERS[format](exported, about, paths[FILTERS[at]])
        features = np.random.default_rng(0).normal(size=(500, len(layers[0][0]))).astype(np.float32)
        found, wanted = loaded(features=features), _logits(layers, features)
        if not np.allclose(found, wanted, _TOLERANCE, _TOLERANCE):
            raise TrainingError(
                f"the export of {own.path} gives other logits, so nothing was written"
            )
        yield float(np.abs(found - wanted).max())


def _logits(layers: Layers, values: np.ndarray) -> np.ndarray:
    for weights, bias in layers[:-1]:
        values = np.maximum(values @ weights + bias, 0)
    return (values @ layers[-1][0] + layers[-1][1])[:, 0]


def stages_note(paths: dict[str, Path]) -> list[str]:
    """What follows the network's inputs and output in the note."""
    filters = [name for name in FILTERS if name in paths]
    return [
        "Its graphs must come from these stages, which ACTS does not have:",
        f"  {paths['construction'].name}: the layers, and the windows of each pass",
        *(f"  {paths[name].name}: the filter of pass {at}" for at, name in enumerate(filters, 1)),
        "A filter takes `features`, float32 [T, F], and gives `logits`, float32 [T]. The features",
        "are defined by construction/triplets/src/features.h in the heptrkx package.",
        "Edges point outwards. The node features after r, phi and z are:",
        *(f"  column {at}: {text}" for at, text in enumerate(CLUSTER_FEATURES, 3)),
        "The edge features, which construction/triplets/src/edges.h defines, are:",
        *(f"  column {at}: {text}" for at, text in enumerate(EDGE_FEATURES)),
    ]
