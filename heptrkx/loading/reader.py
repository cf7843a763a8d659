"""Reading an item of work from the store: a whole event, a piece of one, or a sample."""

import functools
from typing import NamedTuple

import numpy as np

from heptrkx.errors import InputError
from heptrkx.graph import EventGraph
from heptrkx.loading.seeds import Seeds
from heptrkx.loading.splitting import Splitter
from heptrkx.planning.subgraphs import Work
from heptrkx.settings.sections import Config


class Item(NamedTuple):
    """The targets are the edges, in stored order, or for a node task the nodes."""

    event: int
    graph: EventGraph
    node_rows: np.ndarray | None = None  # in the event; None where this is all of it
    edge_rows: np.ndarray | None = None
    owned: np.ndarray | None = None  # bool [targets]: false on those that are only context
    classes: np.ndarray | None = None  # [N], for a node task
    degrees: np.ndarray | None = None  # [N] in the whole event
    drawn_by: np.ndarray | None = None  # as in a Sample
    pt: np.ndarray | None = None  # [N], where the loss depends on it and it is known


class ItemReader:
    def __init__(self, config: Config, work: Work) -> None:
        self._config, self._work, self._seeds = config, work, Seeds(config, work)
        self._last: tuple[int, Splitter] | None = None
        self._hit_pt = functools.lru_cache(1)(work.dataset.hit_pt)

    def __call__(self, item: int, epoch: int = 0) -> Item:
        found = self._read(item, epoch)
        if not self._config.train.low_pt or (pt := self._hit_pt(found.event)) is None:
            return found
        return found._replace(pt=pt if found.node_rows is None else pt[found.node_rows])

    def _read(self, item: int, epoch: int) -> Item:
        work, event = self._work, self._work.event_of(item)
        if work.seeds is not None and work.is_sample(item):
            return self._sample(event, int(work.seeds[item]), epoch)
        found = self._piece(event, item) if item in work.sectors else self._whole(event)
        targets, part = work.task
        if targets is None:
            return found
        if part is None:
            return found._replace(classes=np.zeros(found.graph.n_nodes, int))
        classes, chosen = targets.chosen(work.dataset, event, part)
        if found.node_rows is None:
            return found._replace(classes=classes, owned=chosen)
        return found._replace(
            classes=classes[found.node_rows], owned=found.owned & chosen[found.node_rows]
        )

    def _whole(self, event: int) -> Item:
        self._last = None
        return Item(event, self._work.dataset.read(event, ["edges/weight"]))

    def _piece(self, event: int, item: int) -> Item:
        work = self._work
        if self._last is None or self._last[0] != event:
            graph, of_nodes = self._whole(event).graph, work.task.nodes is not None
            self._last = event, Splitter(graph, work.coordinates, work.halo, of_nodes)
        graph, nodes, edges, owned = self._last[1].piece(work.sectors[item])
        return Item(event, graph, nodes, edges, owned, degrees=self._degrees(event, nodes))

    def _sample(self, event: int, batch: int, epoch: int) -> Item:
        (nodes, edges, ends, drawn_by), seeds = self._seeds.sample(event, batch, epoch)
        store, local = self._work.dataset.locate(event)
        of_edges = self._work.task.nodes is None

        def of_seeds(name: str) -> np.ndarray | None:
            if not (of_edges and store.holds(name, local)):
                return None
            return np.pad(store.gather(name, local, edges[:seeds]), (0, len(edges) - seeds))

        features = store.holds("edges/features", local) and self._config.data.edge_features
        weight = of_seeds("edges/columns/weight")
        arrays = (
            store.gather("nodes/features", local, nodes),
            ends[1],
            ends[0],
            of_seeds("edges/labels"),
            store.gather("edges/features", local, edges) if features else None,
        )
        try:
            graph = EventGraph(*arrays, edge_columns={} if weight is None else {"weight": weight})
        except InputError as error:
            raise InputError(f"{store.path}: event {store.names[local]}: {error}") from None
        classes = None
        if not of_edges:
            chosen = self._seeds.chosen(event)
            classes = np.zeros(len(nodes), int) if chosen is None else chosen[0][nodes]
        owned = np.arange(len(edges if of_edges else nodes)) < seeds
        degrees = self._degrees(event, nodes)
        return Item(event, graph, nodes, edges, owned, classes, degrees, drawn_by)

    def _degrees(self, event: int, nodes: np.ndarray) -> np.ndarray | None:
        if self._config.model.name != "gcn":  # no other model reads them
            return None
        store, local = self._work.dataset.locate(event)
        incoming, outgoing = (
            store.gather(f"nodes/{way}", local, nodes)[:, 1] for way in ("incoming", "outgoing")
        )
        return incoming + outgoing
