"""Which events a run trains and validates on: the held-out share, the size filter, the splits."""

import logging
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset, without_sector
from heptrkx.data.inspection import oversize
from heptrkx.data.opening import open_dataset
from heptrkx.errors import InputError
from heptrkx.graph import Coordinates, Inputs
from heptrkx.loading.augmentation import symmetries
from heptrkx.loading.seeds import with_samples
from heptrkx.loading.splitting import Sector, Splitter
from heptrkx.planning.subgraphs import Task, Work
from heptrkx.settings.sections import Config, DataSettings
from heptrkx.simulation.simulator import simulated_dataset
from heptrkx.system.progress import progress
from heptrkx.tasks.nodes import NodeTargets
from heptrkx.tracking.particles import check_truth

log = logging.getLogger(__name__)

_HELD_OUT = 0.1
_CHECKED_HITS = 1_000_000
_LARGEST_RADIUS = 20_000  # mm


@dataclass(frozen=True)
class Selection:
    train: Work
    valid: Dataset
    valid_events: np.ndarray
    dropped: np.ndarray  # rows of the training dataset that the size filter left out
    inputs: Inputs

    @property
    def datasets(self) -> list[Dataset]:
        return list(dict.fromkeys([self.train.dataset, self.valid]))

    @property
    def kept(self) -> np.ndarray:
        return np.unique(self.train.events)

    @property
    def dropped_edge_share(self) -> float:
        dropped, kept = (self.train.dataset.n_edges[e].sum() for e in (self.dropped, self.kept))
        return float(dropped / max(dropped + kept, 1))


class Sources(NamedTuple):
    """A run's data, and the rows of each dataset that it is offered."""

    train: Dataset
    train_events: np.ndarray
    valid: Dataset
    valid_events: np.ndarray
    targets: NodeTargets | None


def open_sources(config: Config) -> Sources:
    data = config.data
    if data.train is None:
        log.info("data.train is not set, so this run uses simulated events")
        train = simulated_dataset(config.simulation)
    else:
        train = open_dataset(data.train, "data.train", data)
    targets = NodeTargets.of(config, train) if config.model.task == "node" else None
    valid = train if data.valid is None else open_dataset(data.valid, "data.valid", data)
    events, valid_events = np.arange(len(train)), np.arange(len(valid))
    if data.valid is None and not (targets and targets.is_split(train)):
        events, valid_events = _hold_out(train.names, config.train.seed)
    return Sources(train, events, valid, valid_events, targets)


def select(config: Config) -> Selection:
    """Open and check the data, and decide what becomes of each event."""
    data = config.data
    train, events, valid, valid_events, targets = open_sources(config)
    for dataset in (train, valid):
        targets.check(dataset) if targets else dataset.require_labels()
    if config.train.low_pt:
        train.require_truth("pt", "train.low_pt")
    for key, value in (
        ("train.patience", config.train.patience),
        ("tracks.score_cut=fit", config.tracks.score_cut == "fit"),
    ):
        if value and not len(valid_events):
            raise InputError(f"{key} needs events to validate on; set data.valid")
    inputs = _inputs(config, train)
    if targets:
        inputs = inputs._replace(classes=targets.count_classes(list({train, valid})))
    valid.check_readable_by(inputs, train.coordinates)
    if not targets and len(valid_events):
        check_truth(valid, config.tracks, inputs.coordinates)
    if config.train.augment == "auto":
        chosen = " and ".join(symmetries(config, inputs))
        log.info("train.augment=auto chose %s", chosen or "none: the features are not r, phi, z")
    else:
        symmetries(config, inputs)

    over = events[oversize(train, data)[events]]
    halo = config.model.reach if data.halo is None else data.halo
    splits = _handle_oversize(config, train, over, inputs.coordinates, halo or 0)
    dropped = over if data.oversize == "drop" else over[:0]
    if len(dropped) == len(events):
        smallest = events[np.argmin(train.n_edges[events])]
        raise InputError(
            f"{_limits(data)} leaves none of the {len(events)} training events: the one with "
            f"fewest edges has {train.n_nodes[smallest]:,} nodes and {train.n_edges[smallest]:,} "
            "edges. Raise the limit, or set data.oversize=split."
        )
    kept, task = np.setdiff1d(events, dropped), Task(targets, "train")
    work = Work.of(train, kept, splits, inputs.coordinates, halo or 0, task)
    if config.sampling.fanout:
        work = _sampled(config, work)
    selection = Selection(work, valid, valid_events, dropped, inputs)
    if len(dropped):
        log.warning(
            "%s leaves out %d of %d training events, with %.1f%% of the edges",
            *(_limits(data), len(dropped), len(events), 100 * selection.dropped_edge_share),
        )
    elif _limits(data) and not splits:
        log.info("%s leaves out 0 of %d training events", _limits(data), len(events))
    return selection


def _sampled(config: Config, whole: Work) -> Work:
    work = with_samples(config, whole, np.ones(len(whole.events), bool), apart=True)
    hops, reach = len(config.sampling.fanout or ()), config.model.reach
    log.info(
        "an epoch is %d samples, of up to about %d nodes and %d edges",
        *(len(work.events), work.n_nodes.max(), work.n_edges.max()),
    )
    if reach and hops < reach:
        log.warning(
            "sampling.fanout has %d hops but the model's depth is %d, so it trains on less "
            "context than it is evaluated on",
            *(hops, reach),
        )
    return work


def _inputs(config: Config, train: Dataset) -> Inputs:
    coordinates = config.data.resolve_coordinates(train.coordinates)
    if coordinates is not None and max(coordinates.columns) >= train.node_features:
        raise InputError(
            f"data.coordinates ({coordinates}) needs more than the "
            f"{train.node_features} node features that {train.names[0]} has"
        )
    if coordinates and config.data.coordinates == "auto" and not _plausible(train, coordinates):
        log.warning(
            "the features of %s cannot be the format's usual coordinates (%s), so they are used "
            "as given; data.coordinates can say what they are",
            *(train.names[0], coordinates),
        )
        coordinates = None
    log.info("coordinates: %s", coordinates or "none, so features are used as given")
    edge_features = train.edge_features if config.data.edge_features else 0
    return Inputs(train.node_features, edge_features, coordinates)


def _plausible(dataset: Dataset, coordinates: Coordinates) -> bool:
    store = dataset.stores[0]
    first = store.tables["nodes/features"].read(0, min(store.count("nodes", 0), _CHECKED_HITS))
    r, phi, _ = coordinates.of(first)
    return bool(((r >= 0) & (r < _LARGEST_RADIUS) & (np.abs(phi) < 2.01 * np.pi)).all())


def _hold_out(names: list[str], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on and rows to validate on. The sectors of one event stay together."""
    events, which = np.unique(list(map(without_sector, names)), return_inverse=True)
    if len(events) < 2:
        log.warning("there is one event and no data.valid, so nothing is held out to validate on")
        return np.arange(len(names)), np.arange(0)
    count = max(1, round(_HELD_OUT * len(events)))
    held = np.isin(which, np.random.default_rng(seed).permutation(len(events))[:count])
    log.info("data.valid is not set, so %d of %d graphs are held out", held.sum(), len(names))
    return np.flatnonzero(~held), np.flatnonzero(held)


def _limits(data: DataSettings) -> str:
    limits = {"data.max_nodes": data.max_nodes, "data.max_edges": data.max_edges}
    return " with ".join(f"{key}={value}" for key, value in limits.items() if value)


def _handle_oversize(
    config: Config, dataset: Dataset, over: np.ndarray, coordinates: Coordinates | None, halo: int
) -> dict[int, list[Sector]]:
    data = config.data
    if not len(over) or data.oversize == "drop":
        return {}
    if data.oversize == "error":
        raise InputError(
            f"{len(over)} events are over {_limits(data)} and data.oversize=error; the first is "
            f"{dataset.names[over[0]]}, with {dataset.n_nodes[over[0]]:,} nodes and "
            f"{dataset.n_edges[over[0]]:,} edges"
        )
    limits = data.max_nodes or math.inf, data.max_edges or math.inf
    of_nodes = config.model.task == "node"
    splits = {
        int(event): Splitter(dataset.read(event, ()), coordinates, halo, of_nodes).divide(*limits)
        for event in progress(over, "splitting", "event")
    }
    pieces = [sector for sectors in splits.values() for sector in sectors]
    log.info(
        "%s splits %d events into %d pieces, whose halos of %d hops add %.0f%% to their edges",
        *(_limits(data), len(over), len(pieces), halo),
        100 * (sum(piece.n_edges for piece in pieces) / max(dataset.n_edges[over].sum(), 1) - 1),
    )
    if halo < (config.model.reach or 0):
        log.warning(
            "data.halo=%d is less than the model's depth of %d, so splitting changes the result",
            *(halo, config.model.reach),
        )
    return splits
