"""Giving this process its threads and GPUs. TensorFlow fixes both when it first computes."""

import logging
import os
import subprocess

import tensorflow as tf

from heptrkx.errors import InputError
from heptrkx.system.launch import Launch
from heptrkx.system.team import Team

log = logging.getLogger(__name__)


def set_threads(threads: int, replicas: int) -> None:
    """Ops run one at a time for each replica, with all threads: the order keeps memory low."""
    try:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(replicas)
    except RuntimeError:
        log.info("TensorFlow was already running in this process, so its thread counts stay")


def gpus_for(launch: Launch, visible: int, wanted: int | None) -> list[int]:
    """Which visible GPUs this process takes: one if it shares the host, else `wanted` or all."""
    if not visible:
        return []
    if launch.local_size > 1:
        return [launch.local_rank % visible]
    if wanted is not None and wanted > visible:
        raise InputError(f"distributed.replicas is {wanted}, but {visible} GPU(s) are visible")
    return list(range(wanted or visible))


def claim_gpus(launch: Launch, wanted: int | None) -> int:
    """Hide the other GPUs, let memory on these grow as needed, and return how many they are."""
    visible = tf.config.list_physical_devices("GPU")  # within CUDA_VISIBLE_DEVICES
    taken = gpus_for(launch, len(visible), wanted)
    if not taken:
        return 0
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
    return len(taken)


def gpu_memory(team: Team, launch: Launch) -> int | None:
    """This rank's share of its GPU, in bytes. All ranks call this together.

    Under Slurm each rank may see one GPU and call it 0, so only its UUID tells who shares it.
    """
    command = ["nvidia-smi", "--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits"]
    if allowed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        command.append(f"--id={allowed}")
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        gpus = [line.split(",") for line in output.splitlines()]
        megabytes, uuid = min(
            (int(gpus[at][1]), gpus[at][0]) for at in gpus_for(launch, len(gpus), None)
        )
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError) as error:
        log.warning(
            "cannot read the GPU's memory from nvidia-smi (%s), so the budget is the host's; "
            "set runtime.memory_budget",
            error,
        )
        megabytes, uuid = 0, ""
    return (megabytes << 20) // team.allgather(uuid).count(uuid) or None


def split_cpu(replicas: int) -> list[str]:
    """The names of this many logical CPU devices."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        parts = [tf.config.LogicalDeviceConfiguration()] * replicas
        tf.config.set_logical_device_configuration(cpu, parts)
    except RuntimeError:
        if len(tf.config.list_logical_devices("CPU")) < replicas:
            raise InputError(
                f"distributed.replicas={replicas} needs a fresh process: TensorFlow is already "
                "running in this one, with fewer CPU devices"
            ) from None
    return [f"/CPU:{at}" for at in range(replicas)]
