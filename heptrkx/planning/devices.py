"""Which backend and which kind of device the settings mean, given the launcher and the GPUs."""

import os
from typing import NamedTuple

from heptrkx.settings.sections import DistributedSettings
from heptrkx.system.gpus import gpus_for
from heptrkx.system.launch import Launch


class Devices(NamedTuple):
    mode: str  # a value of distributed.mode, other than auto
    kind: str  # CPU, GPU or TPU
    replicas: int  # of this process. A TPU tells its own once it is reached.
    why: str  # this mode


def choose_devices(settings: DistributedSettings, launch: Launch, gpus: int) -> Devices:
    """`gpus` counts those that TensorFlow can use."""
    mode, why = _choose_mode(settings, launch, gpus)
    if mode == "tpu":
        return Devices(mode, "TPU", 1, why)
    wanted = 1 if mode in ("single", "horovod") else settings.replicas
    if taken := gpus_for(launch, gpus, wanted):
        return Devices(mode, "GPU", len(taken), why)
    return Devices(mode, "CPU", wanted or 1, why)


def _choose_mode(settings: DistributedSettings, launch: Launch, gpus: int) -> tuple[str, str]:
    if settings.mode != "auto":
        return settings.mode, "it is set"
    if settings.tpu:
        return "tpu", "distributed.tpu is set"
    if os.environ.get("TF_CONFIG"):
        return "multi_worker", "TF_CONFIG is set"
    if launch.size > 1 or launch.launcher in ("gloo", "elastic horovodrun"):
        return "horovod", f"{launch.launcher} started {launch.size} processes"
    if (settings.replicas or gpus) > 1:
        return "mirrored", "there are several replicas or GPUs"
    return "single", "there is one process and at most one GPU"
