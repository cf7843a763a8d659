"""Opening a store under the settings that say how files are read."""

from pathlib import Path

from heptrkx.data.store import paths
from heptrkx.data.store.reader import Store
from heptrkx.settings.data import DataSettings

_SWITCHED = {  # the arrays of a store that each of data.attributes stands for
    "edge_features": [paths.EDGE_FEATURES],
    "labels": [paths.LABELS],
    "edge_weight": [paths.EDGE_WEIGHT],
    "node_labels": [paths.NODE_LABEL],
    "hit_id": [paths.HIT_ID],
    "hit_weight": [paths.column(kind, "weight") for kind in ("nodes", "particles")],
} | {
    name: [paths.column(kind, name) for kind in ("nodes", "particles")]
    for name in ("particle_id", "pt", "eta")
}


def open_store(path: Path, settings: DataSettings) -> Store:
    store = Store(path)
    for role, held in _SWITCHED.items():
        for array in held if getattr(settings.attributes, role) is False else ():
            store.forget(array)
    return store
