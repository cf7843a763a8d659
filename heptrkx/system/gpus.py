"""This machine's GPUs, as far as they can be known without importing TensorFlow."""

import functools
import os
import shutil
from typing import NamedTuple

from heptrkx.errors import InputError
from heptrkx.system import probes
from heptrkx.system.launch import Launch
from heptrkx.system.team import Team

# The MiB that TensorFlow leaves to CUDA's own libraries, up to each major compute capability.
# They are those of `MinSystemMemory` in its gpu_device.cc.
_KEPT_BACK = ((6, 500), (7, 1050), (8, 1536))
_KEPT_BACK_ON_LATER, _KEPT_BACK_ON_SMALL, _SMALL = 1800, 225, 2 << 30


class Gpu(NamedTuple):
    free: int  # bytes, before this process took any; 0 where nvidia-smi does not say
    uuid: str
    generation: int = 0  # the major compute capability

    def granted(self, sharers: int) -> int:
        """The bytes that TensorFlow lets each of the processes on this GPU have."""
        share = self.free // sharers
        kept = next((x for last, x in _KEPT_BACK if self.generation <= last), _KEPT_BACK_ON_LATER)
        kept = _KEPT_BACK_ON_SMALL if share < _SMALL else kept
        return max(share - (kept << 20), 1) if self.free else 0


def gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def listed_gpus() -> list[Gpu]:
    """Those that nvidia-smi lists within CUDA_VISIBLE_DEVICES."""
    program = shutil.which("nvidia-smi")
    if gpus_hidden() or not program:
        return []
    return _as_first_listed(program, os.environ.get("CUDA_VISIBLE_DEVICES"))


@functools.cache
def _as_first_listed(program: str, allowed: str | None) -> list[Gpu]:
    """Asked once, since later the memory of this process would not count as free."""
    query = ["--query-gpu=uuid,memory.free,compute_cap", "--format=csv,noheader,nounits"]
    output = probes.output_of(program, *query, *([f"--id={allowed}"] if allowed else []))
    rows = (line.split(", ") for line in (output or "").splitlines())
    return [
        Gpu(_number(row[1]) << 20, row[0], _number(row[2].partition(".")[0]))
        for row in rows
        if len(row) == 3
    ]


def _number(text: str) -> int:
    return int(text) if text.isdigit() else 0  # "[N/A]" on a part of a GPU


def usable_gpus() -> int:
    """How many TensorFlow can use. A child process asks it, where there is any to ask about."""
    return probes.ask(probes.TENSORFLOW).get("gpus", 0) if listed_gpus() else 0


def gpus_for(launch: Launch, visible: int, wanted: int | None) -> list[int]:
    """Which visible GPUs this process takes: one if it shares the host, else `wanted` or all."""
    if not visible:
        return []
    if launch.local_size > 1:
        return [launch.local_rank % visible]
    if wanted is not None and wanted > visible:
        raise InputError(f"distributed.replicas is {wanted}, but {visible} GPU(s) are visible")
    return list(range(wanted or visible))


def own_gpu(launch: Launch, wanted: int | None) -> Gpu:
    """Of those that this process takes, the one with least memory free."""
    listed = listed_gpus()
    taken = gpus_for(launch, len(listed), wanted and min(wanted, len(listed)))
    return min((listed[at] for at in taken), default=Gpu(0, ""))


def gpu_sharers(team: Team, own: Gpu) -> int:
    """How many ranks are on this GPU. All call this together.

    Under Slurm each rank may see one GPU and call it 0, so only its UUID tells who shares it.
    """
    return team.allgather(own.uuid).count(own.uuid)
