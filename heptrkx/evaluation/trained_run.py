"""Opening a trained run to score data with."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Literal

import numpy as np

from heptrkx.batching.work import Task
from heptrkx.config import Config
from heptrkx.config_loading import Overrides, load_config, parse_setting
from heptrkx.data.dataset import Dataset
from heptrkx.data.opening import open_dataset
from heptrkx.data.sources import DataSource
from heptrkx.distributed.launch import detect
from heptrkx.distributed.startup import connect_after
from heptrkx.errors import InputError
from heptrkx.training.checkpoints import Checkpoint
from heptrkx.training.run_folder import Record, RunFolder

if TYPE_CHECKING:
    from heptrkx.training.scoring import Scorer

Which = Literal["latest", "best"]
_READING = ("data.attributes", "data.edge_feature_layout", "data.skip_bad")
_ADJUSTABLE = ("runtime.", "distributed.", "sampling.", "batching.mode", "data.halo", *_READING)


@contextmanager
def open_scorer(
    run: str | os.PathLike[str],
    data: DataSource,
    which: Which,
    overrides: Overrides,
    *,
    labelled: bool,
    check: Callable[[Dataset], None] = lambda _: None,
) -> Iterator["Scorer"]:
    """`check` may refuse the data, before TensorFlow starts.

    For a node task, a `labelled` scorer covers the test nodes, and any other all nodes.
    """
    folder, launch = RunFolder(run), detect()
    record = folder.record()
    config, targets = _settings(record, overrides), record.node_targets

    def prepare() -> tuple[Dataset, Checkpoint]:
        saved = _checkpoint(folder, which)
        dataset = open_dataset(data, "data", config.data)
        dataset.check_readable_by(record.inputs, record.data_coordinates)
        if labelled:
            targets.check(dataset) if targets else dataset.require_labels()
        check(dataset)
        return dataset, saved

    (dataset, saved), backend = connect_after(prepare, config, launch)
    from heptrkx.training.runtime import assign_variables, start_runtime
    from heptrkx.training.scoring import Scorer

    with closing(dataset):
        runtime = start_runtime(config, record.inputs, backend, launch)
        assign_variables(runtime.network.variables, saved.weights)
        task = Task(targets, "test" if labelled else None)
        yield Scorer(config, runtime, dataset, np.arange(len(dataset)), task)


def _settings(record: Record, overrides: Overrides) -> Config:
    """The run's settings, but run as suits this machine: only its memory budget carries over."""
    given = dict(overrides if isinstance(overrides, Mapping) else map(parse_setting, overrides))
    for key in given:
        if not key.startswith(_ADJUSTABLE):
            raise InputError(f"{key} is fixed by the run; only {', '.join(_ADJUSTABLE)} can be set")
    tree = record.config.model_dump(exclude={"runtime", "distributed"})
    tree["runtime"] = {"memory_budget": record.config.runtime.memory_budget}
    tree["data"]["skip_bad"] = False
    return load_config(tree, given)


def _checkpoint(folder: RunFolder, which: Which) -> Checkpoint:
    if which not in ("latest", "best"):
        raise InputError(f"checkpoint is {which!r}, but should be 'latest' or 'best'")
    saved = folder.checkpoints.best() if which == "best" else folder.checkpoints.latest()
    if saved is None:
        raise InputError(f"{folder.path}: has no {which} checkpoint yet")
    return saved
