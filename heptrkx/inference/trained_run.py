"""Opening a trained run to score data with."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Literal

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.opening import open_dataset
from heptrkx.data.sources import DataSource
from heptrkx.distributed.startup import connect_after
from heptrkx.errors import InputError
from heptrkx.loading.selection import open_sources
from heptrkx.planning.subgraphs import Task
from heptrkx.runs.checkpoints import Checkpoint
from heptrkx.runs.folder import Record, RunFolder
from heptrkx.settings.loading import Overrides, load_config, parse_setting
from heptrkx.settings.sections import Config
from heptrkx.system.launch import detect
from heptrkx.tracking.particles import check_cuts

if TYPE_CHECKING:
    from heptrkx.inference.scorer import Scorer

log = logging.getLogger(__name__)

Which = Literal["latest", "best"]
_READING = ("data.attributes", "data.edge_feature_layout", "data.skip_bad")
_EXECUTION = ("runtime.", "distributed.", "sampling.", "batching.mode", "data.halo")
_ADJUSTABLE = ("tracks.", *_EXECUTION, *_READING)


@contextmanager
def open_scorer(
    run: str | os.PathLike[str],
    data: DataSource | None,
    which: Which | Checkpoint,
    overrides: Overrides,
    *,
    labelled: bool,
    check: Callable[[Dataset], None] = lambda _: None,
) -> Iterator["Scorer"]:
    """No `data` means the run's validation events. `check` may refuse the data early. A caller
    that has read the checkpoint passes it as `which`, since a running job may replace the file.

    For a node task, a `labelled` scorer covers the test nodes, and any other all nodes.
    """
    folder, launch = RunFolder(run), detect()
    record = folder.record()
    config, targets = _settings(record, overrides), record.node_targets

    def prepare() -> tuple[Dataset, np.ndarray, Checkpoint, float]:
        chosen = which if isinstance(which, Checkpoint) else open_checkpoint(folder, which)
        dataset, events = _events(data, config)
        dataset.check_readable_by(record.inputs, record.data_coordinates)
        if labelled and targets:
            targets.check(dataset)
        elif labelled:
            dataset.require_labels()
            check_cuts(dataset, config.tracks, record.inputs.coordinates)
        check(dataset)
        return dataset, events, chosen, score_cut(config, record, chosen)

    (dataset, events, chosen, cut), backend = connect_after(prepare, config, launch)
    from heptrkx.inference.runtime import assign_variables, start_runtime
    from heptrkx.inference.scorer import Scorer

    with closing(dataset):
        runtime = start_runtime(config, record.inputs, backend, launch)
        assign_variables(runtime.network.variables, chosen.weights)
        task = Task(targets, ("valid" if data is None else "test") if labelled else None)
        yield Scorer(config, runtime, dataset, events, task, cut)


def score_cut(config: Config, record: Record, saved: Checkpoint) -> float:
    if config.tracks.score_cut != "fit":
        return config.tracks.score_cut
    tracks = (saved.progress.get("valid") or {}).get("tracks") or {}
    if tracks.get("score_cut_fitted"):
        return tracks["score_cut"]
    if record.config.tracks.score_cut != "fit":
        raise InputError(
            "tracks.score_cut=fit: this run has no fitted cut. Run its training command again "
            "with that setting, which fits one on its validation events and saves it."
        )
    log.warning("no cut was fitted by step %d, so tracks are built at 0.5", saved.step)
    return 0.5


def _events(data: DataSource | None, config: Config) -> tuple[Dataset, np.ndarray]:
    if data is not None:
        dataset = open_dataset(data, "data", config.data)
        return dataset, np.arange(len(dataset))
    sources = open_sources(config)
    if sources.train is not sources.valid:
        sources.train.close()
    return sources.valid, sources.valid_events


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


def open_checkpoint(folder: RunFolder, which: Which) -> Checkpoint:
    if which not in ("latest", "best"):
        raise InputError(f"checkpoint is {which!r}, but should be 'latest' or 'best'")
    saved = folder.checkpoints.best() if which == "best" else folder.checkpoints.latest()
    if saved is None:
        raise InputError(f"{folder.path}: has no {which} checkpoint yet")
    return saved
