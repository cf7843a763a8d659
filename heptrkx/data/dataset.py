"""Several stores read as one list of events."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from heptrkx.construction.segments import rows_of
from heptrkx.data.store.reader import Store
from heptrkx.errors import InputError
from heptrkx.graph import Coordinates, EventGraph, Inputs

log = logging.getLogger(__name__)

_VERIFIED_ROWS, _VERIFIED_EVENTS = 50_000_000, 2000  # each about a second's reading


def without_sector(name: str) -> str:
    """The collision that a graph is of: event000001000 for its sector event000001000_g003."""
    return re.sub(r"_g\d+$", "", name)


class Dataset:
    """The events of `stores`, in order, with their sizes at hand. `label` names it in errors."""

    def __init__(self, stores: Sequence[Store], label: str) -> None:
        self.stores, self.label = list(stores), label
        first = stores[0]
        self.node_features = first.width("nodes/features")
        self.edge_features = first.width("edges/features")
        self.coordinates = first.coordinates
        for store in stores[1:]:
            for what, mine, theirs in (
                ("node features", store.width("nodes/features"), self.node_features),
                ("edge features", store.width("edges/features"), self.edge_features),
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
        self._digests = np.concatenate([store.digests for store in stores])
        self._warn_of_repeats()
        self._starts = np.cumsum([0, *map(len, stores)])

    def _warn_of_repeats(self) -> None:
        """As when a folder holds files and also the store that was made from them."""
        events = list(zip(self.names, self._digests.tolist(), strict=True))
        if repeats := len(events) - len(set(events)):
            example = Counter(events).most_common(1)[0][0][0]
            log.warning(
                "%s: %d events, such as %s, are there twice, and count twice",
                *(self.label, repeats, example),
            )

    def __len__(self) -> int:
        return len(self.names)

    def close(self) -> None:
        for store in self.stores:
            store.close()

    def locate(self, event: int) -> tuple[Store, int]:
        which = int(np.searchsorted(self._starts, event, side="right")) - 1
        return self.stores[which], int(event - self._starts[which])

    def read(self, event: int, columns: Collection[str] | None = None) -> EventGraph:
        """An event with its edges in receiver order."""
        store, local = self.locate(event)
        return store.read(local, columns)

    def rows(self, name: str, event: int) -> np.ndarray:
        store, local = self.locate(event)
        return store.rows(name, local)

    def column(self, kind: str, name: str, event: int) -> np.ndarray | None:
        """A named column of an event's nodes, edges or particles, if it has that."""
        store, local = self.locate(event)
        path = f"{kind}/columns/{name}"
        return store.rows(path, local) if store.holds(path, local) else None

    def hit_pt(self, event: int) -> np.ndarray | None:
        """[N] the pT of each hit's particle, NaN where it has none; or None if none is known."""
        if (pt := self.column("nodes", "pt", event)) is not None:
            return pt
        ids, pt = (self.column("particles", name, event) for name in ("particle_id", "pt"))
        of_hits = self.column("nodes", "particle_id", event)
        if ids is None or pt is None or of_hits is None:
            return None
        return np.append(pt, np.nan)[rows_of(of_hits, ids)]

    def input_order(self, event: int) -> np.ndarray:
        store, local = self.locate(event)
        return store.input_order(local)

    def has(self, name: str) -> np.ndarray:
        return np.concatenate([store.has(name) for store in self.stores])

    def require_labels(self) -> None:
        lacking = np.flatnonzero(~self.has("edges/labels"))
        if len(lacking):
            of_nodes = self.has("nodes/columns/label").any()
            hint = "; for its node labels set model.task=node" if of_nodes else ""
            raise InputError(
                f"{self.label}: {len(lacking)} of {len(self)} events have no edge labels, "
                f"the first being {self.names[lacking[0]]}" + hint
            )

    def require_truth(self, column: str, purpose: str) -> None:
        """Every event must know this of its hits' particles."""
        known = self.has(f"nodes/columns/{column}")
        if column != "particle_id":
            known = known | self.has(f"particles/columns/{column}")
        if not known.all():
            name = self.names[np.argmin(known)]
            raise InputError(f"{self.label}: {name} has no {column}, which {purpose} needs")

    def check_readable_by(self, inputs: Inputs, declared: Coordinates | None) -> None:
        """Whether a model can read these events, when its training files `declared` those
        coordinates. Edge features that it has no use for do no harm."""
        for what, mine, needed in (
            ("node", self.node_features, inputs.node_features),
            ("edge", self.edge_features, inputs.edge_features or self.edge_features),
        ):
            if mine != needed:
                raise InputError(
                    f"{self.label}: {self.names[0]} has {mine} {what} features, "
                    f"but the training events have {needed}"
                )
        if inputs.coordinates and self.coordinates not in (None, declared, inputs.coordinates):
            raise InputError(
                f"{self.label}: the coordinates of {self.names[0]} ({self.coordinates}) are not "
                f"those of the training events ({inputs.coordinates})"
            )

    def verify(self, rank: int, ranks: int) -> None:
        """Read this rank's share of the events, unless there are so many that it would hold up
        the job. Every read is checked anyway; this finds damage before training starts."""
        if self.n_edges.sum() + self.n_nodes.sum() * self.node_features <= _VERIFIED_ROWS * ranks:
            for event in range(rank, min(len(self), _VERIFIED_EVENTS * ranks), ranks):
                self.read(event, ["edges/weight"])

    def fingerprint(self, events: np.ndarray) -> str:
        """Names these events by content, so data may move or be converted and stay the same."""
        return hashlib.sha256(self._digests[events].tobytes()).hexdigest()[:16]
