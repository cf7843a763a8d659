"""Several stores read as one list of graphs. A graph's place in that list is its `graph_id`."""

import functools
import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from heptrkx.data.indexing import rows_of
from heptrkx.data.store import paths
from heptrkx.data.store.reader import Store
from heptrkx.data.store.tables import ConvertedTable
from heptrkx.errors import InputError
from heptrkx.event.graph import EventGraph
from heptrkx.system.team import Team

log = logging.getLogger(__name__)

_LARGEST_FEATURE = 1e18  # its square must fit float32
_VERIFIED_ROWS, _VERIFIED_GRAPHS = 50_000_000, 2000  # each about a second's reading
# A run knows its truth by the digest of these, so this list is fixed.
_TRUTH = [(kind, name) for kind in ("nodes", "particles") for name in ("particle_id", "pt")]


def event_name(graph_name: str) -> str:
    """The event that a graph is of: event000001000 for its sector event000001000_g003,
    and data21000 for gnn_tracking's data21000_s3."""
    return re.sub(r"(_g|(?<=\d)_s)\d+$", "", graph_name)


def is_moderate(features: np.ndarray) -> bool:
    """A quick test, in one pass, which values that are not finite or too large always fail."""
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.einsum("ij,ij", features, features)) < _LARGEST_FEATURE**2


class Dataset:
    """The graphs of `stores`, in order, with their sizes at hand. `label` names it in errors."""

    def __init__(self, stores: Sequence[Store], label: str) -> None:
        self.stores, self.label = list(stores), label
        first = stores[0]
        self.node_features = first.width(paths.NODE_FEATURES)
        self.edge_features = first.width(paths.EDGE_FEATURES)
        self.coordinates = first.coordinates
        for store in stores[1:]:
            for what, mine, theirs in (
                ("node features", store.width(paths.NODE_FEATURES), self.node_features),
                ("edge features", store.width(paths.EDGE_FEATURES), self.edge_features),
                ("coordinates", store.coordinates, self.coordinates),
            ):
                if mine != theirs:
                    raise InputError(
                        f"{label}: {what} differ: {store.names[0]} in {store.path} has {mine}, "
                        f"but {first.names[0]} in {first.path} has {theirs}"
                    )
        self.names = [name for store in stores for name in store.names]
        self.n_nodes = np.concatenate([np.diff(store.offsets["nodes"]) for store in stores])
        self.n_edges = np.concatenate([np.diff(store.offsets["edges"]) for store in stores])
        self.true_edges = np.concatenate([store.true_edges for store in stores])
        self.digests = np.concatenate([store.digests for store in stores])
        self._warn_of_repeats()
        self._starts = np.cumsum([0, *map(len, stores)])

    def _warn_of_repeats(self) -> None:
        """As when a folder holds files and also the store that was made from them."""
        graphs = list(zip(self.names, self.digests.tolist(), strict=True))
        if repeats := len(graphs) - len(set(graphs)):
            example = Counter(graphs).most_common(1)[0][0][0]
            log.warning(
                "%s: %d %ss, such as %s, are there twice, and count twice",
                *(self.label, repeats, self.noun, example),
            )

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def noun(self) -> str:
        """What messages call one of these graphs: an event, unless some event has several, or it
        is one graph of labelled nodes that are not hits."""
        if len(self) == 1 and self.has(paths.NODE_LABEL).all() and not self.coordinates:
            return "graph"
        names = set(self.names)
        return "event" if len(set(map(event_name, names))) == len(names) else "graph"

    def close(self) -> None:
        for store in self.stores:
            store.close()

    def locate(self, graph_id: int) -> tuple[Store, int]:
        which = int(np.searchsorted(self._starts, graph_id, side="right")) - 1
        return self.stores[which], int(graph_id - self._starts[which])

    def read(self, graph_id: int, columns: Collection[str] | None = None) -> EventGraph:
        """A graph with its edges in receiver order."""
        store, local = self.locate(graph_id)
        return store.read(local, columns)

    def rows(self, path: str, graph_id: int) -> np.ndarray:
        store, local = self.locate(graph_id)
        return store.rows(path, local)

    def ends(self, graph_id: int) -> np.ndarray:
        """[2, E] senders and receivers."""
        return np.stack([self.rows(end, graph_id) for end in (paths.SENDERS, paths.RECEIVERS)])

    def column(self, kind: str, name: str, graph_id: int) -> np.ndarray | None:
        """A named column of a graph's nodes, edges or particles, if it has that."""
        store, local = self.locate(graph_id)
        path = paths.column(kind, name)
        return store.rows(path, local) if store.holds(path, local) else None

    def events(self, graph_ids: np.ndarray) -> list[list[int]]:
        """Places in `graph_ids`, grouped by event. Sectors without hit ids stay apart."""
        groups: dict[object, list[int]] = defaultdict(list)
        has_ids = self.has(paths.HIT_ID)
        seen: Counter[str] = Counter()  # two sets of files may use the same names
        for at, graph_id in enumerate(graph_ids.tolist()):
            name = self.names[graph_id]
            event = event_name(name)
            seen[name] += 1
            groups[(event, seen[name]) if event != name and has_ids[graph_id] else at].append(at)
        return list(groups.values())

    def particle_column(self, name: str, graph_ids: Sequence[int]) -> np.ndarray | None:
        """A column of the particle table that these sectors of one event hold between them."""
        parts = [self.column("particles", name, graph_id) for graph_id in graph_ids]
        known = [part for part in parts if part is not None]
        return np.concatenate(known) if known else None

    def hit_pt(self, graph_id: int) -> np.ndarray | None:
        """[N] the pT of each hit's particle, NaN where it has none; or None if none is known."""
        if (pt := self.column("nodes", "pt", graph_id)) is not None:
            return pt
        sectors = self._sectors[graph_id]  # only the one with a particle's first hit lists it
        ids, pt = (self.particle_column(name, sectors) for name in ("particle_id", "pt"))
        of_hits = self.column("nodes", "particle_id", graph_id)
        if ids is None or pt is None or of_hits is None:
            return None
        return np.append(pt, np.nan)[rows_of(of_hits, ids)]

    @functools.cached_property
    def _sectors(self) -> dict[int, list[int]]:
        """For each graph, all those of its event."""
        return {at: group for group in self.events(np.arange(len(self))) for at in group}

    def has(self, path: str) -> np.ndarray:
        return np.concatenate([store.has(path) for store in self.stores])

    def require_truth(self, column: str, purpose: str) -> None:
        """Every graph must know this of its hits' particles."""
        known = self.has(paths.column("nodes", column))
        if column != "particle_id":
            known = known | self.has(paths.column("particles", column))
        if not known.all():
            name = self.names[np.argmin(known)]
            raise InputError(
                f"{self.label}: {name} has no {column}, which {purpose} needs. If the files hold "
                f"it under another name: --set data.attributes.{column}=NAME"
            )

    def convert(self, path: str, function: Callable[[np.ndarray], np.ndarray]) -> None:
        """From now on, read the rows of this array through `function`."""
        for store in self.stores:
            store.tables[path] = ConvertedTable(store.tables[path], function)

    def check_magnitude(self, graph_id: int, features: np.ndarray) -> None:
        """Of some of this graph's features, before anything is computed from them."""
        if is_moderate(features):
            return
        if (largest := np.abs(features).max(initial=0)) > _LARGEST_FEATURE:
            raise InputError(
                f"{self.label}: {self.names[graph_id]} has a feature of {largest:.3g}, too large "
                "to compute with. If that marks a missing value, replace it or drop those hits."
            )

    def verify(self, rank: int, ranks: int) -> None:
        """Read this rank's share of the graphs, unless there are so many that it would hold up
        the job. Every read is checked anyway; this finds damage before training starts."""
        if self.n_edges.sum() + self.n_nodes.sum() * self.node_features <= _VERIFIED_ROWS * ranks:
            for graph_id in range(rank, min(len(self), _VERIFIED_GRAPHS * ranks), ranks):
                self.check_magnitude(graph_id, self.read(graph_id, [paths.EDGE_WEIGHT]).nodes)

    def fingerprint(self, graph_ids: np.ndarray) -> str:
        """Names these graphs by content, so data may move or be converted and stay the same."""
        return hashlib.sha256(self.digests[graph_ids].tobytes()).hexdigest()[:16]

    def truth_fingerprint(self, graph_ids: np.ndarray, team: Team) -> str:
        """The same for their particle ids and pT, of which a store has no digest. The ranks
        share the reading, so all call this together."""

        def digest(place: int) -> int:
            found = hashlib.sha256(str(place).encode())
            for kind, name in _TRUTH:
                if (values := self.column(kind, name, graph_ids[place])) is not None:
                    found.update(f"{kind} {name}".encode())
                    found.update(values.data)
            return int.from_bytes(found.digest()[:8])

        places = range(team.rank, len(graph_ids), team.size)
        own = team.together(lambda: sum(map(digest, places)))
        return f"{sum(team.allgather(own)) % 2**64:016x}"
