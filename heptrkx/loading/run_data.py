"""A run's data: opened, and divided into graphs to train on and graphs to validate on."""

import logging
from typing import NamedTuple

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.opening import open_dataset
from heptrkx.loading.subgraph import Targets
from heptrkx.planning.graph_filter import hold_out
from heptrkx.settings.data import DataSettings
from heptrkx.settings.sections import SimulationSettings
from heptrkx.simulation.writing import simulated_dataset

log = logging.getLogger(__name__)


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
        log.info("data.train is not set, so this run uses simulated events")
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
