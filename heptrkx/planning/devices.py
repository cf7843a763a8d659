"""Which backend and which kind of device the settings mean, given the launcher and the machine."""

import logging
import os
from typing import NamedTuple

from heptrkx.errors import InputError
from heptrkx.settings.sections import DistributedSettings
from heptrkx.system import tpus
from heptrkx.system.gpus import gpus_for, listed_gpus
from heptrkx.system.launch import Launch

log = logging.getLogger(__name__)


class Devices(NamedTuple):
    mode: str  # a value of distributed.mode, other than auto
    kind: str  # CPU, GPU or TPU
    replicas: int  # of this process. A TPU tells its own once it is reached.
    why: str  # this mode


def choose_devices(
    settings: DistributedSettings, wanted: str, launch: Launch, gpus: int
) -> Devices:
    """`wanted` is runtime.device, and `gpus` counts those that TensorFlow can use."""
    gpus = gpus if wanted in ("auto", "gpu") else 0
    mode, why = _choose_mode(settings, wanted, launch, gpus)
    if mode == "tpu":
        return Devices(mode, "TPU", 1, why)
    count = 1 if mode in ("single", "horovod") else settings.replicas
    if taken := gpus_for(launch, gpus, count):
        return Devices(mode, "GPU", len(taken), why)
    return Devices(mode, "CPU", count or 1, why)


def check_device(wanted: str, kind: str) -> None:
    """A job on the CPU must not have asked for a GPU, and says so if it leaves one unused."""
    if kind != "CPU" or wanted == "cpu":
        return
    listed = len(listed_gpus())
    unusable = f"nvidia-smi lists {listed} GPU(s), but TensorFlow can use none"
    if wanted == "gpu":
        cause = unusable if listed else "this process sees no GPU"
        raise InputError(f"runtime.device=gpu, but {cause}; `heptrkx doctor` says why")
    if listed:
        problem = f"{unusable}; `heptrkx doctor` says why"
    elif tpu := tpus.local_tpu():
        remedy = "start one process, with runtime.device=tpu" if tpus.has_tpu_build() else None
        problem = f"this machine's TPU {tpu.name} is unused. To use it: {remedy or tpus.INSTALL}"
    else:
        return
    log.warning("this job runs on the CPU, since %s", problem, extra={"every_rank": True})


def _choose_mode(
    settings: DistributedSettings, wanted: str, launch: Launch, gpus: int
) -> tuple[str, str]:
    if settings.mode != "auto":
        return settings.mode, "it is set"
    if settings.tpu:
        return "tpu", "distributed.tpu is set"
    if wanted == "tpu":
        return "tpu", "runtime.device is tpu"
    if os.environ.get("TF_CONFIG"):
        return "multi_worker", "TF_CONFIG is set"
    if launch.size > 1 or launch.launcher in ("gloo", "elastic horovodrun"):
        return "horovod", f"{launch.launcher} started {launch.size} processes"
    if (settings.replicas or gpus) > 1:
        return "mirrored", "there are several replicas or GPUs"
    if wanted == "auto" and tpus.usable_tpu():
        return "tpu", "this machine has a TPU"
    return "single", "there is one process and at most one GPU"
