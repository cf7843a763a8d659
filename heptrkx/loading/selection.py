"""What a run trains on: its data checked, filtered by size, and cut into pieces or samples."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.store import paths
from heptrkx.errors import InputError
from heptrkx.graph import Coordinates, Signature
from heptrkx.loading.augmentation import Augmentation, choose_augmentation
from heptrkx.loading.placement import placements_of, stored_bytes
from heptrkx.loading.run_data import RunData, open_run_data
from heptrkx.loading.seeds import with_samples
from heptrkx.loading.splitting import Splitter
from heptrkx.loading.subgraph import Loading, Targets
from heptrkx.planning.graph_filter import edge_share, filter_by_size, limits_text
from heptrkx.planning.subgraphs import Piece, Subgraphs
from heptrkx.settings.sections import Config, DataSettings
from heptrkx.system.progress import progress

log = logging.getLogger(__name__)

_CHECKED_HITS = 1_000_000
_LARGEST_RADIUS = 20_000  # mm


@dataclass(frozen=True)
class Selection:
    data: RunData
    loading: Loading
    subgraphs: Subgraphs  # to train on
    augmentation: Augmentation
    placements: dict[str, str]

    @property
    def stored(self) -> dict[str, int]:
        return stored_bytes(self.placements, self.data.datasets)

    def counts(self) -> dict[str, Any]:
        offered = self.data.train_ids
        dropped = np.setdiff1d(offered, self.subgraphs.graph_ids)
        return {
            "graphs": len(offered) - len(dropped),
            "dropped": len(dropped),
            "dropped_edge_share": edge_share(self.data.train, dropped, offered),
            "valid_graphs": len(self.data.valid_ids),
        }


def select(config: Config, task: Targets) -> Selection:
    """Open and check the data, and decide what becomes of each graph."""
    data = open_run_data(config.data, config.simulation, config.train.seed, task)
    coordinates = _coordinates(config.data, data.train)
    task.check(data.train, "train", coordinates)
    if len(data.valid_ids):
        task.check(data.valid, "valid", coordinates)
    elif config.train.patience or config.tracks.score_cut == "fit":
        key = "train.patience" if config.train.patience else "tracks.score_cut=fit"
        raise InputError(f"{key} needs events to validate on; set data.valid")
    edge_features = data.train.edge_features if config.data.edge_features else 0
    signature = Signature(
        data.train.node_features, edge_features, coordinates, task.node_outputs(data.datasets)
    )
    data.valid.check_readable_by(signature, data.train.coordinates)
    augmentation = choose_augmentation(config.train.augment, signature, data.train)
    loading = Loading.of(config, task, signature, "train")
    subgraphs = _training_subgraphs(loading, config.data, data.train, data.train_ids)
    placements = placements_of(config.data, task.on_nodes, bool(config.sampling.fanout))
    return Selection(data, loading, subgraphs, augmentation, placements)


def _coordinates(settings: DataSettings, train: Dataset) -> Coordinates | None:
    coordinates = settings.resolve_coordinates(train.coordinates)
    if coordinates is not None and max(coordinates.columns) >= train.node_features:
        raise InputError(
            f"data.coordinates ({coordinates}) needs more than the "
            f"{train.node_features} node features that {train.names[0]} has"
        )
    if coordinates and settings.coordinates == "auto" and not _plausible(train, coordinates):
        log.warning(
            "the features of %s cannot be the format's usual coordinates (%s), so they are used "
            "as given; data.coordinates can say what they are",
            *(train.names[0], coordinates),
        )
        coordinates = None
    log.info("coordinates: %s", coordinates or "none, so features are used as given")
    return coordinates


def _plausible(dataset: Dataset, coordinates: Coordinates) -> bool:
    store = dataset.stores[0]
    first = store.tables[paths.NODE_FEATURES].read(0, min(store.count("nodes", 0), _CHECKED_HITS))
    r, phi, _ = coordinates.of(first)
    return bool(((r >= 0) & (r < _LARGEST_RADIUS) & (np.abs(phi) < 2.01 * np.pi)).all())


def _training_subgraphs(
    loading: Loading, settings: DataSettings, dataset: Dataset, graph_ids: np.ndarray
) -> Subgraphs:
    kept, oversize = filter_by_size(dataset, graph_ids, settings)
    reach = loading.model.reach or 0
    halo = reach if loading.halo is None else loading.halo
    splits = _split(loading, settings, dataset, oversize, halo) if len(oversize) else {}
    if splits and halo < reach:
        log.warning(
            "data.halo=%d is less than the %d hops that the model reaches, so splitting changes "
            "the result",
            *(halo, reach),
        )
    subgraphs = Subgraphs.of(dataset, kept, splits, halo)
    if not (fanout := loading.sampling.fanout):
        return subgraphs
    samples = with_samples(loading, subgraphs, np.ones(len(kept), bool), apart=True)
    log.info(
        "an epoch is %d samples, of up to about %d nodes and %d edges",
        *(len(samples.graph_ids), samples.n_nodes.max(), samples.n_edges.max()),
    )
    if len(fanout) < reach:
        log.warning(
            "sampling.fanout has %d hops but the model reaches %d, so it trains on less "
            "context than it is evaluated on",
            *(len(fanout), reach),
        )
    return samples


def _split(
    loading: Loading, settings: DataSettings, dataset: Dataset, oversize: np.ndarray, halo: int
) -> dict[int, list[Piece]]:
    limits = settings.max_nodes or math.inf, settings.max_edges or math.inf
    coordinates, on_nodes = loading.signature.coordinates, loading.task.on_nodes
    splits = {
        graph_id: Splitter(dataset.read(graph_id, ()), coordinates, halo, on_nodes).divide(*limits)
        for graph_id in progress(oversize.tolist(), "splitting", "graph")
    }
    edges = [piece.n_edges for pieces in splits.values() for piece in pieces]
    log.info(
        "%s splits %d %ss into %d pieces, whose halos of %d hops add %.0f%% to their edges",
        *(limits_text(settings), len(oversize), dataset.noun, len(edges), halo),
        100 * (sum(edges) / max(dataset.n_edges[oversize].sum(), 1) - 1),
    )
    return splits
