"""Horovod, over MPI or Gloo. Sums are taken on the host, outside any compiled function."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from heptrkx.distributed.backend import Backend
from heptrkx.distributed.rendezvous import arrange_gloo, gloo_address
from heptrkx.errors import InputError, TrainingError
from heptrkx.system.launch import ELASTIC_VARIABLES, Launch, is_elastic
from heptrkx.system.mpi_setup import prepare_mpi
from heptrkx.system.team import T


class HorovodBackend(Backend):
    mode = "horovod"

    def __init__(self, device: str, launch: Launch) -> None:
        super().__init__(device)
        self._hvd = hvd = _start(launch)
        self.rank, self.size = hvd.rank(), hvd.size()
        self.elastic = is_elastic()
        if self.elastic:
            from horovod.common.elastic import notification_manager

            notification_manager.init()
            notification_manager.register_listener(self)
            self._publish_place()
        elif self.size != launch.size:
            raise InputError(
                f"{launch.launcher} started {launch.size} processes, but Horovod sees a world of "
                f"{self.size}. This is an MPI mismatch: the launcher is not from the MPI that "
                "Horovod was built with. Launch with that MPI or with `horovodrun --gloo`, or run "
                "`heptrkx install-horovod --force` with the launcher's MPI on the PATH."
            )

    def allreduce(self, vectors: Sequence[tf.Tensor], more: np.ndarray) -> np.ndarray:
        with tf.device("/CPU:0"):
            own = tf.constant(super().allreduce(vectors, more))
            with self._collective():
                return self._hvd.allreduce(own, op=self._hvd.Sum, name="step").numpy()

    def allgather(self, value: T) -> list[T]:
        with tf.device("/CPU:0"), self._collective():
            return self._hvd.allgather_object(value, name="values")

    def broadcast(self, value: T) -> T:
        with tf.device("/CPU:0"), self._collective():
            return self._hvd.broadcast_object(value, name="value")

    def on_hosts_updated(self, *_: object) -> None:
        """Called by the elastic driver, on rank 0 alone."""
        self.hosts_changed = True

    def regroup(self) -> None:
        self.hosts_changed = False
        self._hvd.shutdown()
        try:
            self._hvd.init()  # returns once the driver has at least --min-np workers
            self.rank, self.size = self._hvd.rank(), self._hvd.size()
        except (ValueError, RuntimeError) as error:
            raise TrainingError(f"Horovod has no place for this worker now: {error}") from None
        self._publish_place()

    def _publish_place(self) -> None:
        """For `detect`. Horovod updates its own variables where `os.environ` does not see it."""
        hvd = self._hvd
        place = self.rank, self.size, hvd.local_rank(), hvd.local_size()
        os.environ.update(zip(ELASTIC_VARIABLES, map(str, place), strict=True))


def _start(launch: Launch) -> Any:
    # Horovod's thread polls its peers every cycle, on a core that training needs.
    os.environ.setdefault("HOROVOD_CYCLE_TIME", "2")
    # Gloo gives up after 30 s, and ranks that load or convert data start further apart.
    os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", "600")
    prepare_mpi()
    try:
        import horovod.tensorflow as hvd
    except (ImportError, tf.errors.NotFoundError) as error:
        raise InputError(
            f"distributed.mode=horovod needs a working Horovod ({error}). "
            "Run `heptrkx install-horovod`, or choose another distributed.mode."
        ) from None
    # An MPI that was not built for this Slurm aborts under srun, so Gloo is the safe choice.
    on_mpi = launch.mpi and (
        os.environ.get("HOROVOD_CONTROLLER", "").lower() == "mpi" or not hvd.gloo_built()
    )
    if launch.launcher in ("torchrun", "srun") and not on_mpi and not hvd.is_initialized():
        if not hvd.gloo_built():
            raise InputError(
                f"under {launch.launcher} Horovod needs Gloo, and this one was built without it; "
                "run `heptrkx install-horovod --force`"
            )
        arrange_gloo(launch)
    elif launch.launcher == "gloo":
        gloo_address(launch)
    hvd.init()
    return hvd
