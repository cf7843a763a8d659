"""Giving this process its threads and GPUs. TensorFlow fixes both when it first computes."""

import logging
import os
from contextlib import suppress

import tensorflow as tf

from heptrkx.distributed.backend import Hardware
from heptrkx.errors import InputError
from heptrkx.system.gpus import gpus_for, gpus_hidden, listed_gpus
from heptrkx.system.launch import Launch
from heptrkx.system.machine import cpu_name

log = logging.getLogger(__name__)


def set_threads(threads: int, replicas: int) -> None:
    """Ops run one at a time for each replica, with all threads: the order keeps memory low."""
    try:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(replicas)
    except RuntimeError:
        log.info("TensorFlow was already running in this process, so its thread counts stay")


def visible_gpus() -> list[tf.config.PhysicalDevice]:
    """Those within CUDA_VISIBLE_DEVICES."""
    return [] if gpus_hidden() else tf.config.list_physical_devices("GPU")


def claim_gpus(launch: Launch, count: int) -> Hardware:
    """Hide the other GPUs, and let memory on these grow as needed."""
    listed_gpus()  # notes the free memory, before TensorFlow takes any
    visible = visible_gpus()
    taken = gpus_for(launch, len(visible), count)
    try:
        tf.config.set_visible_devices([visible[at] for at in taken], "GPU")
        for at in taken:
            tf.config.experimental.set_memory_growth(visible[at], True)
    except RuntimeError:
        log.warning("TensorFlow was already running in this process, so its GPU settings stay")
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [allowed.split(",")[at] if allowed else str(at) for at in taken]
    shared = ", shared with other ranks" if 1 < len(visible) < launch.local_size else ""
    log.info(
        "rank %d takes GPU %s%s", launch.rank, ", ".join(names), shared, extra={"every_rank": True}
    )
    name = tf.config.experimental.get_device_details(visible[taken[0]]).get("device_name", "")
    return Hardware("GPU", name, tuple(f"/GPU:{at}" for at in range(count)))


def has_tf32() -> bool:
    """Whether all the GPUs that this process has claimed do."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)


def claim_cpu(replicas: int) -> Hardware:
    """Several replicas get a logical device each beside the host's, as they would have a GPU."""
    with suppress(RuntimeError):  # then it runs already, and the backend places its work
        if visible_gpus():
            tf.config.set_visible_devices([], "GPU")
    if replicas == 1:
        return Hardware("CPU", cpu_name())
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        parts = [tf.config.LogicalDeviceConfiguration()] * (1 + replicas)
        tf.config.set_logical_device_configuration(cpu, parts)
    except RuntimeError:
        if len(tf.config.list_logical_devices("CPU")) <= replicas:
            raise InputError(
                f"distributed.replicas={replicas} needs a fresh process: TensorFlow is already "
                "running in this one, with fewer CPU devices"
            ) from None
    return Hardware("CPU", cpu_name(), tuple(f"/CPU:{1 + at}" for at in range(replicas)))
