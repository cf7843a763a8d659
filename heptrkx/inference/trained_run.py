"""A trained run, opened to score data with."""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.data.opening import open_dataset
from heptrkx.distributed.startup import connect_after
from heptrkx.errors import InputError
from heptrkx.loading.subgraph import Loading
from heptrkx.planning.plan import settle
from heptrkx.runs.checkpoints import Checkpoint
from heptrkx.runs.folder import RunFolder
from heptrkx.settings.data import READING
from heptrkx.settings.loading import Overrides, as_pairs, load_config
from heptrkx.settings.sections import Config
from heptrkx.settings.values import DataSource
from heptrkx.system.launch import detect
from heptrkx.system.user_code import refuse_code_in
from heptrkx.tasks.task import Task, make_task

if TYPE_CHECKING:
    from heptrkx.distributed.backend import Backend
    from heptrkx.inference.runtime import Runtime
    from heptrkx.inference.scorer import Scorer

log = logging.getLogger(__name__)

T = TypeVar("T")

_READING = tuple(f"data.{key}" for key in (*READING, "coordinates", "skip_bad"))
_EXECUTION = ("runtime.", "distributed.", "sampling.", "batching.mode", "data.halo")
_ADJUSTABLE = ("tracks.", *_EXECUTION, *_READING)


class TrainedRun:
    """TensorFlow starts with the first scorer, once that one's data has been read and checked."""

    def __init__(self, path: str | os.PathLike[str], which: str, overrides: Overrides) -> None:
        self.folder, self._which = RunFolder(path), which
        self.manifest = self.folder.manifest()
        self.signature = self.manifest.contract.signature
        given = dict(as_pairs(overrides))
        self.config = _adjusted(self.manifest.config, given)
        data, trained = self.config.data, self.manifest.config.data
        self._told_coordinates = data.units.length != trained.units.length or any(
            key.startswith("data.coordinates") for key in given
        )
        self.manifest.contract.warn_of_direction()
        if not self.config.model.built_in:
            refuse_code_in(self.folder.path, self.config.model.name)
        self._runtime: Runtime | None = None

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        """Read once, since a running job may replace the file."""
        return self.folder.checkpoints.chosen(self._which)

    @functools.cached_property
    def task(self) -> Task:
        task = make_task(self.config)
        task.fitted = self.manifest.task
        if task.score_cut is None:
            task.score_cut = self._fitted_cut()
        return task

    @contextmanager
    def scoring(
        self,
        data: DataSource,
        split: str | None,
        check: Callable[[Dataset], None] = lambda _: None,
    ) -> Iterator["Scorer"]:
        """A scorer of all of `data`, with the labels of `split` or with none. `check` may refuse
        the data early. Under a launcher every rank calls this."""

        def prepare() -> Dataset:
            dataset = open_dataset(data, self.config.data)
            self._check(dataset, split)
            check(dataset)
            return dataset

        with closing(self._after(prepare)) as dataset:
            yield self._scorer(dataset, np.arange(len(dataset)), split)

    def scorer_of(
        self, dataset: Dataset, graph_ids: np.ndarray, split: str | None, checked: bool = True
    ) -> "Scorer":
        """The same for data that is open already. Only made-up graphs are not `checked`."""
        self._after(lambda: self._check(dataset, split) if checked else None)
        return self._scorer(dataset, graph_ids, split)

    def _check(self, dataset: Dataset, split: str | None) -> None:
        """Whether the run can score this data."""
        self.manifest.contract.admit(dataset, self.config.data, self._told_coordinates)
        if split:
            self.task.check(dataset, split, self.signature.coordinates)

    def _after(self, prepare: Callable[[], T]) -> T:
        """Run `prepare`, and start the network unless it is running."""
        if self._runtime:
            return self._runtime.backend.together(prepare)
        (checkpoint, task, prepared), backend = connect_after(
            lambda: (self.checkpoint, self.task, prepare()),
            self.config.distributed,
            self.config.runtime.threads,
            detect(),
        )
        self._runtime = self._start(backend, checkpoint, task)
        return prepared

    def _start(self, backend: "Backend", checkpoint: Checkpoint, task: Task) -> "Runtime":
        from heptrkx.inference.runtime import start_runtime, survey
        from heptrkx.models.network import assign_variables

        config, signature = self.config, self.signature
        machines = survey(config.model, config.runtime, signature, backend)
        execution, memory = settle(config, signature, {}, machines, backend.rank)
        runtime = start_runtime(backend, execution, memory, task, config.train.seed)
        assign_variables(runtime.network.variables, checkpoint.weights)
        return runtime

    def _scorer(self, dataset: Dataset, graph_ids: np.ndarray, split: str | None) -> "Scorer":
        from heptrkx.inference.scorer import Scorer

        assert self._runtime
        loading = Loading.of(self.config, self.task, self.signature, split)
        one_shape = self.config.batching.mode == "pad"
        return Scorer(self._runtime, loading, dataset, graph_ids, one_shape)

    def _fitted_cut(self) -> float:
        tracks = (self.checkpoint.progress.get("valid") or {}).get("tracks") or {}
        if tracks.get("score_cut_fitted"):
            return tracks["score_cut"]
        if self.manifest.config.tracks.score_cut != "fit":
            raise InputError(
                "tracks.score_cut=fit: this run has no fitted cut. Run its training command again "
                "with that setting, which fits one on its validation events and saves it."
            )
        log.warning(
            "no cut was fitted by step %d, so tracks are built at 0.5", self.checkpoint.step
        )
        return 0.5


def _adjusted(trained: Config, given: dict[str, Any]) -> Config:
    """The run's settings, but run as suits this machine: only its memory budget carries over."""
    for key in given:
        if not key.startswith(_ADJUSTABLE):
            raise InputError(f"{key} is fixed by the run; only {', '.join(_ADJUSTABLE)} can be set")
    tree = trained.model_dump(exclude={"runtime", "distributed"})
    tree["runtime"] = {"memory_budget": trained.runtime.memory_budget}
    tree["data"]["skip_bad"] = False
    if any(key.startswith(("data.coordinates", "data.units")) for key in given):
        tree["data"]["coordinates"] = "auto"  # what is said of this data stands alone
    return load_config(tree, given)
