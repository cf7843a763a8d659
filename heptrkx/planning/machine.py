"""What a rank finds where it runs: all that a plan depends on beside the settings and the data."""

import math
from typing import NamedTuple

from heptrkx.planning.devices import check_device, choose_devices
from heptrkx.settings.sections import DistributedSettings
from heptrkx.system import probes
from heptrkx.system.gpus import listed_gpus, own_gpu, usable_gpus
from heptrkx.system.launch import Launch
from heptrkx.system.machine import memory_limit
from heptrkx.system.native_build import compiler


class Machine(NamedTuple):
    launch: Launch
    local_replicas: int
    gpus: int  # that TensorFlow can use
    host_memory: int  # bytes, for all the ranks on the host
    gpu_memory: int  # the bytes that TensorFlow grants this rank; 0 where that is not known
    kernel_problem: str | None = None  # why the fused op cannot run here


def foresee_machine(
    settings: DistributedSettings, device: str, replicas: int, local_ranks: int
) -> Machine:
    """What a job of `replicas` would find on hosts like this one, without importing TensorFlow.

    A job of one is a single process, with as many replicas as the settings and GPUs give it.
    `device` is runtime.device. Where that names a GPU this may be a login node, which has none.
    """
    gpus = usable_gpus() if device in ("auto", "gpu") else 0
    if device == "gpu" and not listed_gpus():
        gpus = settings.replicas or local_ranks
    launch = Launch("a launcher", 0, replicas, 0, local_ranks)
    devices = choose_devices(settings, device, launch, gpus)
    check_device(device, devices.kind)
    local_replicas = devices.replicas
    if replicas > 1:
        if devices.mode in ("mirrored", "tpu") or (settings.replicas or 1) > 1:
            local_replicas = replicas
        launch = Launch(launch.launcher, 0, math.ceil(replicas / local_replicas), 0, local_ranks)
    share = own_gpu(launch, local_replicas).granted(math.ceil(local_ranks / gpus)) if gpus else 0
    # With a compiler the op can be built. Without one, it may still be in the cache.
    problem = None if compiler() else probes.ask(probes.FUSED).get("error")
    return Machine(launch, local_replicas, gpus, memory_limit(), share, problem)
