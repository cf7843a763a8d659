"""The Open Graph Benchmark's folder for a node-property data set: `raw/` and `split/<kind>/`."""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.data.formats import containers, ogb_folder, stem_of
from heptrkx.data.messages import counted, held_messages
from heptrkx.errors import InputError
from heptrkx.event.graph import (
    MAX_CLASSES,
    SPLITS,
    EventGraph,
    as_features,
    as_indices,
    check_fits_memory,
    check_fits_store,
)
from heptrkx.large_graphs.store_writer import Sizes, write_large_store
from heptrkx.large_graphs.table_blocks import Blocks, CsvBlocks, NpzBlocks, arrays_in

log = logging.getLogger(__name__)

_READ_ARRAYS = {"edge_index", "node_feat", "edge_feat", "num_nodes_list", "num_edges_list"}


def convert(folder: Path, output: Path, stamp: Any, budget: int, float16: bool) -> None:
    """Stream the folder into a store, within `budget` bytes of memory."""
    with held_messages() as held:
        graph = Folder(folder, stem_of(folder))
    notes = {"messages": counted([held]), "skipped": []}
    write_large_store(graph, output, stamp, notes, budget, float16)


def read(folder: Path) -> EventGraph:
    """Read the whole graph into memory."""
    graph = Folder(folder, "", names_itself=False)
    check_fits_memory(*graph.sizes[:2])
    nodes, edges, node_features, edge_features = graph.sizes
    containers.check_size("its features", 4 * (nodes * node_features + edges * edge_features))
    columns = {"label": np.concatenate(list(graph.labels())).astype(np.int32)}
    if graph.has_splits:
        columns["split"] = graph.splits().astype(np.int64)
    senders, receivers = np.concatenate([np.empty((0, 2), np.int32), *graph.ends()]).T.copy()
    of_edges = np.concatenate(list(graph.edge_features())) if edge_features else None
    of_nodes = np.concatenate(list(graph.node_features()))
    return EventGraph(of_nodes, senders, receivers, None, of_edges, node_columns=columns)


class Folder:
    """The folder as a LargeGraph. Opening it reads only the sizes, and checks those."""

    def __init__(self, folder: Path, name: str, names_itself: bool = True) -> None:
        """`names_itself` puts the folder before the message of each error."""
        self._folder, self.name, self._names_itself = folder, name, names_itself
        with self._reading():
            self._open()

    def node_features(self) -> Iterator[np.ndarray]:
        return self._checked(
            self._nodes, "node", lambda what, x, at: as_features(what, x, None, at)
        )

    def edge_features(self) -> Iterator[np.ndarray]:
        assert self._of_edges
        return self._checked(
            self._of_edges, "edge", lambda what, x, at: as_features(what, x, None, at)
        )

    def ends(self) -> Iterator[np.ndarray]:
        def check(what: str, block: np.ndarray, start: int) -> np.ndarray:
            ends = [as_indices(what, end, self.sizes.nodes, "nodes", start) for end in block.T]
            return np.stack(ends).T

        return self._checked(self._ends, "edge", check)

    def labels(self) -> Iterator[np.ndarray]:
        def check(what: str, block: np.ndarray, start: int) -> np.ndarray:
            known = block[:, 0] >= 0  # NaN and negative numbers mean unlabelled
            given = np.where(known, block[:, 0], 0)
            return np.where(
                known, as_indices(what, given, MAX_CLASSES, "classes at most", start), -1
            )

        return self._checked(self._labels, "node", check)

    def splits(self) -> np.ndarray:
        splits = np.full(self.sizes.nodes, -1, np.int8)
        with self._reading():
            for (part, code), table in zip(SPLITS.items(), self._splits, strict=True):
                for block in table:
                    rows = as_indices(table.name, block.ravel(), len(splits), "nodes")
                    if not np.isin(splits[rows], (-1, code)).all():
                        raise InputError(f"{part}_mask shares a node with another split")
                    splits[rows] = code
        return splits

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with containers.reading(self._folder) if self._names_itself else nullcontext():
            yield

    def _open(self) -> None:
        is_binary = (self._folder / "raw/data.npz").exists()  # the layout of the largest sets
        has_labels = any(self._folder.glob("raw/node-label.*"))
        if (kind := ogb_folder.other_kind(self._folder)) and not (has_labels and "ogbl" in kind):
            raise InputError(
                f"is {kind}. Of OGB's data, only node-property sets (ogbn) with one kind of node "
                "are read."
            )
        self._said: dict[str, Blocks | None] = {}  # where the numbers of nodes and edges are stated
        self._open_binary() if is_binary else self._open_csv()
        if self._ends.width not in (0, 2):
            raise InputError(f"{self._ends.name} should have two columns, sender and receiver")
        if self._labels.width > 1:
            raise InputError(
                f"{self._labels.name} has {self._labels.width} labels for each node, as "
                "ogbn-proteins has, and only one class a node is served"
            )
        if not is_binary:
            self._refuse_numbered_header()
        nodes, edges = self._count("node", self._nodes), self._count("edge", self._ends)
        check_fits_store(nodes, edges)
        if not (nodes and self._nodes.width):
            raise InputError(f"{self._nodes.name} is empty")
        edge_features = self._of_edges.width if self._of_edges else 0
        self.sizes = Sizes(nodes, edges, self._nodes.width, edge_features)
        kinds = sorted(f"{x.name}/" for x in (self._folder / "split").glob("[!.]*") if x.is_dir())
        if not kinds or self._find("split/train"):  # the files may lie in split/ itself
            kinds += [""] * any(x.is_file() for x in (self._folder / "split").glob("[!.]*"))
        if len(kinds) > 1:
            listed = ", ".join(kind.rstrip("/") or "files of its own" for kind in kinds)
            raise InputError(f"split/ has {listed}, and it cannot be told which to use")
        self._splits = [self._csv(f"split/{kind}{x}", np.int64) for kind in kinds for x in SPLITS]
        self.has_splits = bool(kinds)

    def _open_binary(self) -> None:
        def array(name: str, turned: bool = False) -> Blocks:
            return NpzBlocks(self._folder / "raw/data.npz", "raw/data.npz", name, turned)

        held = arrays_in(self._folder / "raw/data.npz")
        for needed in ("edge_index", "node_feat"):
            if needed not in held:
                raise InputError(f"raw/data.npz: has no {needed}; it has {', '.join(held)}")
        if unread := sorted(set(held) - _READ_ARRAYS):
            log.info("raw/data.npz: not reading %s", ", ".join(unread))
        if not (labels := self._folder / "raw/node-label.npz").exists():
            raise InputError("has no raw/node-label.npz")
        self._ends: Blocks = array("edge_index", turned=True)
        self._nodes: Blocks = array("node_feat")
        self._of_edges = array("edge_feat") if "edge_feat" in held else None
        self._labels: Blocks = NpzBlocks(labels, "raw/node-label.npz", "node_label")
        for kind in ("node", "edge"):
            self._said[kind] = array(name) if (name := f"num_{kind}s_list") in held else None

    def _open_csv(self) -> None:
        if not self._find("raw/node-feat"):
            raise InputError(
                "has no raw/node-feat.csv.gz. Sets without node features, such as ogbn-proteins, "
                "are not served."
            )
        self._ends = self._csv("raw/edge", np.int64)
        self._nodes = self._csv("raw/node-feat", np.float32)
        self._labels = self._csv("raw/node-label", np.float64)
        has_features = self._find("raw/edge-feat")
        self._of_edges = self._csv("raw/edge-feat", np.float32) if has_features else None
        for kind in ("node", "edge"):
            name = f"raw/num-{kind}-list"
            self._said[kind] = self._csv(name, np.int64) if self._find(name) else None

    def _refuse_numbered_header(self) -> None:
        """pandas writes the numbers of unnamed columns as a header, which looks like a row."""
        rows = next(iter(self._nodes), np.zeros((0, 0)))
        if not len(rows) or (rows[0] != np.arange(self._nodes.width)).any() or self._said["node"]:
            return
        if self._nodes.width > 2 or (rows[1:] % 1).all():
            raise InputError(
                f"{self._nodes.name} starts with the numbers of its columns, which is a header and "
                "would shift every node by one. Save the files without headers; or if that is a "
                "node, state the number of nodes in raw/num-node-list.csv"
            )

    def _find(self, name: str) -> Path | None:
        paths = (self._folder / f"{name}{suffix}" for suffix in (".csv.gz", ".csv"))
        return next((path for path in paths if path.exists()), None)

    def _csv(self, name: str, dtype: type) -> Blocks:
        if (path := self._find(name)) is None:
            raise InputError(f"has no {name}.csv.gz")
        return CsvBlocks(path, name, dtype)

    def _count(self, kind: str, table: Blocks) -> int:
        first = [x.ravel() for x in itertools.islice(said, 2)] if (said := self._said[kind]) else []
        if not said or not (counts := np.concatenate([np.zeros(0, int), *first])).size:
            return table.count()
        if counts.size > 1 or counts.flat[0] < 0:
            raise InputError(
                f"{said.name} says {counts.flat[:3].tolist()}, but one graph is needed"
            )
        return int(counts.flat[0])

    def _checked(
        self, table: Blocks, kind: str, check: Callable[[str, np.ndarray, int], np.ndarray]
    ) -> Iterator[np.ndarray]:
        """`check` gets the table's name, a block and the number of its first row."""
        rows, wanted = 0, {"node": self.sizes.nodes, "edge": self.sizes.edges}[kind]
        with self._reading():
            for block in table:
                if rows + len(block) <= wanted:
                    yield check(table.name, block, rows)
                rows += len(block)
            if rows == wanted:
                return
            if (said := self._said[kind]) and table in (self._nodes, self._ends):
                raise InputError(f"{said.name} says [{wanted}], but one graph of {rows} was found")
            raise InputError(
                f"{table.name} has shape {(rows, table.width)}, but there are {wanted} {kind}s"
            )
