"""What the launcher's environment says about this process. No TensorFlow, no MPI."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass

import psutil

from heptrkx.errors import InputError

PALS = "Cray's mpiexec"
_HOROVODS_MPIRUN = "mpirun --allow-run-as-root --tag-output "
_SHELLS = ("bash", "sh", "dash", "zsh", "ksh", "csh", "tcsh", "fish")


@dataclass(frozen=True)
class Launch:
    launcher: str | None = None
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def mpi(self) -> bool:
        """Whether the launcher can start MPI. Slurm can only if it was asked to, with --mpi."""
        if self.launcher == "srun":
            return "PMIX_RANK" in os.environ or "PMI_RANK" in os.environ
        return self.launcher in ("mpirun", "mpiexec", PALS)


# An elastic worker's place changes, and it notes each new one in these.
ELASTIC_VARIABLES = tuple(f"HEPTRKX_{x}" for x in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
# Launcher: variables for rank, size, local rank and local size. The innermost launcher comes first,
# since mpirun or torchrun may itself run inside a Slurm step.
_VARIABLES = {
    "elastic horovodrun": ELASTIC_VARIABLES,
    "gloo": ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    "torchrun": ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    "mpirun": tuple(f"OMPI_COMM_WORLD_{x}" for x in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    "mpiexec": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
}


def detect() -> Launch:
    env = os.environ
    for launcher, names in _VARIABLES.items():
        if launcher == "gloo" and "HEPTRKX_ARRANGED_GLOO" in env:
            continue  # these variables are our own doing, under another launcher
        if launcher == "mpiexec" and "PALS_RANKID" in env:
            return _under_pals()
        if launcher == "srun" and _is_in_an_interactive_step():
            continue
        if all(name in env for name in names):
            values = [env[name] for name in names]
            try:
                if launcher == "srun":
                    values[3] = _tasks_per_node(values[3])[int(env.get("SLURM_NODEID", 0))]
                return Launch(launcher, *map(int, values))
            except (ValueError, IndexError):
                given = " ".join(f"{name}={env[name]}" for name in names)
                raise InputError(f"cannot read a rank from the environment: {given}") from None
    return from_tf_config() or Launch()


def _is_in_an_interactive_step() -> bool:
    """Whether this was typed into the shell of `srun --pty bash`. That shell has the variables of
    the step's first task, but the other tasks do not run what is typed there."""
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID") != "0":
        return False
    with suppress(psutil.Error, KeyError, ValueError):
        program, *arguments = psutil.Process(int(os.environ["SLURM_TASK_PID"])).cmdline()
        runs_a_script = any(not each.startswith("-") for each in arguments)
        return os.path.basename(program).lstrip("-") in _SHELLS and not runs_a_script
    return True


def horovodrun_above() -> int | None:
    """The process id of a horovodrun that started this rank through mpirun.

    It has turned into a shell by now, which a signal ends without passing it on.
    """
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            line = parent.cmdline()
            if line[:2] == ["/bin/sh", "-c"] and line[-1].startswith(_HOROVODS_MPIRUN):
                return parent.pid
    return None


def _under_pals() -> Launch:
    """Cray's launcher sets PMI's variables too, but not when it starts ranks through PMIx."""
    choices = (
        ("PALS_RANKID",),
        ("PMI_SIZE", "PALS_WORLD_SIZE", "WORLD_SIZE"),
        ("PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"),
        ("PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"),
    )
    values = []
    for names in choices:
        value = next((os.environ[name] for name in names if name in os.environ), "")
        if not value.isdecimal():
            raise InputError(
                f"{PALS} started this process, but has put no number in {' or '.join(names)}. "
                f"Pass it on: mpiexec --env {names[-1]}=N"
            )
        values.append(int(value))
    return Launch(PALS, *values)


def is_elastic() -> bool:
    return os.environ.get("HOROVOD_ELASTIC") == "1"


def from_tf_config() -> Launch | None:
    """The place of this process in TF_CONFIG's cluster, where the chief comes first."""
    if not os.environ.get("TF_CONFIG"):
        return None
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        tasks = [
            (kind, at) for kind in ("chief", "worker") for at in range(len(cluster.get(kind, [])))
        ]
        hosts = [cluster[kind][at].rpartition(":")[0] for kind, at in tasks]
        rank = tasks.index((task["type"], int(task["index"])))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            "TF_CONFIG must be JSON with a `cluster` of workers and this process's `task` "
            f"in it ({type(error).__name__}: {error})"
        ) from None
    here = hosts[rank]
    return Launch("TF_CONFIG", rank, len(tasks), hosts[:rank].count(here), hosts.count(here))


def meeting_point(launch: Launch) -> tuple[str, int]:
    """Rank 0's host, and a port for it to listen on that every rank can work out."""
    env = os.environ
    try:
        if named := env.get("HEPTRKX_RENDEZVOUS"):
            host, _, port = named.rpartition(":")
            if not host or not 0 < int(port) < 65536:
                raise ValueError(f"HEPTRKX_RENDEZVOUS={named} is not HOST:PORT")
            return host, int(port)
        if launch.launcher == "torchrun":  # which listens on MASTER_PORT itself
            return env["MASTER_ADDR"], _port(int(env["MASTER_PORT"]))
        # The first of a list such as `gpu[03-05,09],cpu1`.
        hosts = re.sub(r"\[(\w+)[^]]*]", r"\1", env["SLURM_STEP_NODELIST"])
        step = 64 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"])
        return hosts.partition(",")[0], _port(step)
    except (KeyError, ValueError) as error:
        cause = f"{error} is not set" if isinstance(error, KeyError) else error
        raise InputError(
            f"cannot tell where rank 0 is under {launch.launcher}: {cause}. "
            "Set HEPTRKX_RENDEZVOUS to its HOST:PORT."
        ) from None


def _port(key: int) -> int:
    """Below the ports that Linux hands out by itself, and torchrun's usual ones."""
    return 15_000 + key % 13_999


def _tasks_per_node(text: str) -> list[str]:
    """Slurm's `2(x3),1` as one count for each node."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [count for count, times in runs for _ in range(int(times or 1))]
