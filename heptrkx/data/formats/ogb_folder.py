"""Recognising a folder of the Open Graph Benchmark. large_graphs/ogb.py reads it."""

import importlib
from pathlib import Path
from types import ModuleType

_EDGE_FILES = ("edge.csv.gz", "edge.csv", "data.npz")
_OTHER_KINDS = {  # by the files that only they have
    "a heterogeneous graph, such as ogbn-mag": (
        *("raw/triplet-type-list.*", "raw/relations", "raw/num-node-dict.*"),
        "raw/edge_index_dict.npz",
    ),
    "a graph-property data set (ogbg)": ("raw/graph-label.*",),
    "a link-property data set (ogbl)": ("split/*/train.pt", "split/*/split_dict.pt"),
}


def reader() -> ModuleType:
    return importlib.import_module("heptrkx.large_graphs.ogb")


def recognises(folder: Path) -> bool:
    has_edges = any((folder / "raw" / name).exists() for name in _EDGE_FILES)
    return has_edges or other_kind(folder) is not None


def files(folder: Path) -> list[Path]:
    found = (path for part in ("raw/*", "split/*", "split/*/*") for path in folder.glob(part))
    return sorted(filter(Path.is_file, found))


def other_kind(folder: Path) -> str | None:
    """Say what the folder holds, if it is not a data set of node properties."""
    for kind, patterns in _OTHER_KINDS.items():
        if found := [path for pattern in patterns for path in folder.glob(pattern)]:
            return f"{kind}, since it has {found[0].relative_to(folder)}"
    return None
