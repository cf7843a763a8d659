"""Scoring by a built-in edge model on a CPU, which calls the native library and no TensorFlow."""

import functools
import importlib.util
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heptrkx.data.dataset import Dataset
from heptrkx.errors import InputError, OutOfMemory
from heptrkx.event.graph import Signature
from heptrkx.inference.predictor import Scored, announce_bfloat16, describe_execution
from heptrkx.loading.batch import Batch, Layout
from heptrkx.loading.subgraph import Loading
from heptrkx.models.recorded import architecture_of, record
from heptrkx.models.weights import Arrays, check_shapes
from heptrkx.planning.devices import choose_devices
from heptrkx.planning.execution import engines_for
from heptrkx.planning.machine import Machine
from heptrkx.planning.plan import settle
from heptrkx.programs.running import LoadedProgram
from heptrkx.settings.sections import Config
from heptrkx.specs.tasks import TASKS
from heptrkx.system import native
from heptrkx.system.gpus import listed_gpus
from heptrkx.system.launch import Launch
from heptrkx.system.machine import cores_per_rank, cpu_name, memory_limit
from heptrkx.system.team import MpiTeam, Team
from heptrkx.system.tensorflow_setup import import_tensorflow
from heptrkx.system.tpus import local_tpu
from heptrkx.tasks.task import Task

log = logging.getLogger(__name__)


def team_without_tensorflow(config: Config, launch: Launch) -> Team | None:
    """Return the ranks that will score with a NativePredictor, or None if TensorFlow is needed.

    That is so for another model, engine or device, and for ranks that only Horovod or tf.distribute
    can connect.
    """
    runtime, distributed = config.runtime, config.distributed
    is_edge_model = config.model.spec.is_recorded and not TASKS[config.model.task].on_nodes
    if not is_edge_model:
        return None
    if runtime.device != "cpu" and (runtime.device != "auto" or listed_gpus() or local_tpu()):
        return None
    if not engines_for(config.model.spec, runtime, "CPU")[0].needs_kernel:
        return None
    mode = choose_devices(distributed, runtime.device, launch, gpus=0).mode
    threads = runtime.threads or cores_per_rank(launch.local_size)
    if mode == "single" and launch.size == 1 and not (distributed.replicas or distributed.tpu):
        team = Team(threads)
    elif distributed.mode == "auto" and mode == "horovod" and _can_use_mpi(launch):
        team = MpiTeam(launch, threads)
    else:
        return None
    is_loaded = False
    with suppress(InputError):  # TensorFlow's way then says why, and takes XLA if it may
        is_loaded = bool(native.library())
    return team if all(team.allgather(is_loaded)) else None


def _can_use_mpi(launch: Launch) -> bool:
    """An MPI that was not built for this Slurm aborts under srun, and Horovod may be using MPI."""
    is_free = launch.mpi and launch.launcher != "srun" and "horovod" not in sys.modules
    return is_free and importlib.util.find_spec("mpi4py") is not None


class NativePredictor:
    local_replicas = 1

    def __init__(
        self,
        config: Config,
        signature: Signature,
        task: Task,
        weights: Arrays,
        team: Team,
        launch: Launch,
    ) -> None:
        """Every rank makes one together."""
        self.team, self._task, self.can_score_two = team, task, team.cores > 1
        machines = team.allgather(Machine(launch, 1, 0, memory_limit(), 0))
        execution, memory = settle(config, signature, {}, machines, team.rank)
        is_lean = "tensorflow" not in sys.modules
        self.memory = replace(memory, footprint=replace(memory.footprint, is_lean=is_lean))
        if execution.precision == "bfloat16":
            team.together(announce_bfloat16)
        under = " under MPI" * (team.size > 1)
        log.info("%s", describe_execution(execution, cpu_name(), team.size, under))
        first = architecture_of(config.model, signature).initial_weights(np.random.default_rng(0))
        check_shapes({name: array.shape for name, array in first.items()}, weights)
        self._weights = [weights[name] for name in first]
        recorded = record(config.model, signature, execution.precision, first, training=False)
        self._recording, self._logits = recorded

    def scorer(self, layout: Layout, all_outputs: bool, with_loss: bool = False) -> "_Scorer":
        assert not with_loss
        program = self._recording.forward(self._logits if all_outputs else self._logits[-1:])
        return _Scorer(self, LoadedProgram(program, self._weights))

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if formula := self._task.loss_formula():
            return formula(logits, labels)[0]
        return self._loss_in_tensorflow(logits, labels).numpy()

    def by_layers(self, loading: Loading, dataset: Dataset, graph_ids: np.ndarray) -> None:
        return None

    @functools.cached_property
    def _loss_in_tensorflow(self) -> Any:
        """A user's own is written in it."""
        import_tensorflow()
        from heptrkx.inference.losses import loss_of

        return loss_of(self._task, node_outputs=0)


@dataclass(frozen=True)
class _Scorer:
    predictor: NativePredictor
    program: LoadedProgram

    def send(self, batches: Sequence[Batch]) -> list[Batch]:
        return list(batches)

    def __call__(self, batches: Sequence[Batch], is_one_of_two: bool = False) -> list[Scored]:
        (batch,), threads = batches, -(-self.predictor.team.cores // (1 + is_one_of_two))
        inputs = [getattr(batch, value.name) for value in self.program.program.inputs]
        ends, nodes = (batch.receivers, batch.senders), len(batch.nodes)
        try:
            *outputs, _ = self.program(inputs, nodes, ends, batch.n_node, threads)
        except MemoryError:
            raise OutOfMemory(self.predictor.memory.no_room("CPU", nodes, len(ends[0]))) from None
        return [Scored(np.stack(outputs)[..., 0], 0.0)]
