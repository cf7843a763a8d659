"""A run's data: opened, and divided into graphs to train on and graphs to validate on."""

from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.opening import open_dataset
from heptrkx.data.sources import label_of
from heptrkx.loading.subgraph import Targets
from heptrkx.planning.graph_filter import hold_out
from heptrkx.settings.data import DataSettings
from heptrkx.settings.sections import SimulationSettings
from heptrkx.simulation.writing import simulated_dataset
from heptrkx.system.text import count


class RunData(NamedTuple):
    train: Dataset
    train_ids: np.ndarray  # before the size limits
    valid: Dataset  # the same object, without data.valid
    valid_ids: np.ndarray

    @property
    def datasets(self) -> list[Dataset]:
        return list(dict.fromkeys([self.train, self.valid]))

    def fingerprints(self) -> dict[str, str]:
        return {key: dataset.fingerprint(ids) for key, (dataset, ids) in self.by_key().items()}

    def by_key(self) -> dict[str, tuple[Dataset, np.ndarray]]:
        """Under the settings that name them."""
        return {
            "data.train": (self.train, self.train_ids),
            "data.valid": (self.valid, self.valid_ids),
        }

    def close(self) -> None:
        for dataset in self.datasets:
            dataset.close()


def open_run_data(
    settings: DataSettings, simulation: SimulationSettings, seed: int, task: Targets
) -> RunData:
    """This also fits `task` to the training data."""
    if settings.train is None:
        train = simulated_dataset(simulation)
    else:
        train = open_dataset(settings.train, settings, "data.train")
    task.fit(train)
    every = np.arange(len(train))
    if settings.valid is not None:
        valid = open_dataset(settings.valid, settings, "data.valid")
        return RunData(train, every, valid, np.arange(len(valid)))
    if task.holds_own_validation(train):
        return RunData(train, every, train, every)
    train_ids, valid_ids = hold_out(train.names, seed)
    return RunData(train, train_ids, train, valid_ids)


def describe_run_data(data: RunData, settings: DataSettings) -> str:
    train, valid = data.train, data.valid
    source = (
        f"from {label_of(settings.train)}"
        if settings.train
        else "simulated, since data.train is not set"
    )
    nodes, edges = (int(sizes[data.train_ids].sum()) for sizes in (train.n_nodes, train.n_edges))
    sizes = f"with {count(nodes, 'node')} and {count(edges, 'edge')}"
    if not edges:  # as in the stages of a run from raw hits
        sizes = f"holding {count(nodes, 'example')}"
    text = f"the data is {count(len(data.train_ids), train.noun)} {sizes}, {source}"
    if settings.valid:
        return f"{text}. It is validated on {len(valid):,} from {label_of(settings.valid)}."
    if np.array_equal(data.valid_ids, data.train_ids):
        return f"{text}. It is validated on other nodes of the same."
    held = len(data.valid_ids)
    return (
        f"{text}. Without data.valid, it is validated on {held:,} more, held out." if held else text
    )
