"""This machine's GPUs, as far as they can be known without importing TensorFlow."""

import logging
import os
from typing import NamedTuple

from heptrkx.errors import InputError
from heptrkx.system import probes
from heptrkx.system.launch import Launch
from heptrkx.system.team import Team

log = logging.getLogger(__name__)


class Gpu(NamedTuple):
    memory: int  # bytes; 0 where nvidia-smi does not say
    uuid: str


def gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def listed_gpus() -> list[Gpu]:
    """Those that nvidia-smi lists within CUDA_VISIBLE_DEVICES."""
    command = ["nvidia-smi", "--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits"]
    if gpus_hidden():
        return []
    if allowed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        command.append(f"--id={allowed}")
    rows = (line.partition(", ") for line in (probes.output_of(*command) or "").splitlines())
    return [Gpu(int(size) << 20 if size.isdigit() else 0, uuid) for uuid, _, size in rows]


def usable_gpus() -> int:
    """How many TensorFlow can use. A child process asks it, where there is any to ask about."""
    if not (listed := listed_gpus()):
        return 0
    usable = probes.ask(probes.TENSORFLOW).get("gpus", 0)
    if not usable:
        log.warning(
            "nvidia-smi lists %d GPU(s), but TensorFlow can use none; `heptrkx doctor` says why",
            len(listed),
        )
    return usable


def gpus_for(launch: Launch, visible: int, wanted: int | None) -> list[int]:
    """Which visible GPUs this process takes: one if it shares the host, else `wanted` or all."""
    if not visible:
        return []
    if launch.local_size > 1:
        return [launch.local_rank % visible]
    if wanted is not None and wanted > visible:
        raise InputError(f"distributed.replicas is {wanted}, but {visible} GPU(s) are visible")
    return list(range(wanted or visible))


def gpu_memory(team: Team, launch: Launch) -> int:
    """This rank's share of its GPU in bytes, or 0 if not known. All ranks call this together.

    Under Slurm each rank may see one GPU and call it 0, so only its UUID tells who shares it.
    """
    listed = listed_gpus()
    own = min((listed[at] for at in gpus_for(launch, len(listed), None)), default=Gpu(0, ""))
    return own.memory // team.allgather(own.uuid).count(own.uuid)
