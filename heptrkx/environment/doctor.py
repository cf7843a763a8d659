"""`heptrkx doctor`: what works here, and how to mend what does not."""

import os
import platform
import re
import shutil
from typing import Any

from heptrkx.environment.accelerators import check_gpu, check_tpu
from heptrkx.environment.check import Check
from heptrkx.errors import InputError
from heptrkx.system import probes
from heptrkx.system.cache import cache_dir
from heptrkx.system.machine import cores_per_rank, memory_limit
from heptrkx.system.native_build import compiler
from heptrkx.system.progress import progress
from heptrkx.system.tpus import local_tpu

_INSTALL = "run `heptrkx install-horovod`"


def run_checks() -> dict[str, Any]:
    tensorflow = probes.ask(probes.TENSORFLOW)
    tests = {
        "machine": _machine,
        "cache": _cache,
        "tensorflow": lambda: _tensorflow(tensorflow),
        "gpu": lambda: check_gpu(tensorflow),
        "compiler": _compiler,
        "native library": _library,
        "fused engine": _fused,
        "mpi": _mpi,
        "mpi4py": _mpi4py,
        "horovod": _horovod,
    }
    if tpu := local_tpu():
        tests["tpu"] = lambda: check_tpu(tpu)
    checks = {name: tests[name]() for name in progress(tests, "checking", "part")}
    return {
        "can_train": all(checks[name].status == "ok" for name in ("tensorflow", "cache")),
        "checks": {name: check._asdict() for name, check in checks.items()},
    }


def _machine() -> Check:
    memory = f"{memory_limit() / 1e9:.1f} GB"
    return Check("ok", f"Python {platform.python_version()}, {cores_per_rank(1)} cores, {memory}")


def _cache() -> Check:
    remedy = "set HEPTRKX_CACHE to a folder that you can write"
    try:
        folder = cache_dir("stores").parent
    except InputError as error:
        return Check("broken", str(error), remedy)
    if not os.access(folder, os.W_OK):
        return Check("broken", f"{folder} cannot be written", remedy)
    return Check("ok", f"{folder}, with {shutil.disk_usage(folder).free / 1e9:.0f} GB free")


def _tensorflow(answer: dict[str, Any]) -> Check:
    if "error" in answer:
        return Check(
            "broken", answer["error"], "reinstall it: pip install --force-reinstall tensorflow"
        )
    return Check("ok", f"{answer['version']}; single-process and tf.distribute training work")


def _compiler() -> Check:
    command = compiler()
    if command is None:
        return Check("missing", "no C++ compiler", "install g++ or clang++, or set CXX")
    return Check("ok", (probes.output_of(*command, "--version") or command[0]).partition("\n")[0])


def _library() -> Check:
    answer = probes.ask(probes.LIBRARY)
    if "error" not in answer:
        return Check("ok", f"for {answer['instructions']}, at {answer['library']}")
    status = "missing" if compiler() is None else "broken"
    return Check(status, answer["error"], "set CXX to a C++17 compiler, or install a built wheel")


def _fused() -> Check:
    answer = probes.ask(probes.FUSED)
    if "error" not in answer:
        return Check("ok", answer["library"])
    status = "missing" if compiler() is None else "broken"
    return Check(status, answer["error"], "set CXX to a C++17 compiler; until then XLA is used")


def _mpi() -> Check:
    mpirun = probes.find_tool("mpirun")
    if mpirun is None:
        return Check("missing", "no mpirun", f"load your cluster's MPI, or {_INSTALL}")
    version = (probes.output_of(mpirun, "--version") or "").partition("\n")[0]
    if re.search(r"Open MPI\D*[5-9]\.", version):
        remedy = "horovodrun cannot launch through Open MPI 5: use mpirun or `horovodrun --gloo`"
        return Check("ok", version, remedy)
    return Check("ok", f"{version} at {mpirun}")


def _mpi4py() -> Check:
    answer = probes.ask(probes.MPI4PY)
    return (
        _absent(answer["error"], _INSTALL) if "error" in answer else Check("ok", answer["library"])
    )


def _horovod() -> Check:
    answer = probes.ask(probes.HOROVOD)
    if "error" in answer:
        return _absent(answer["error"], _INSTALL)
    controllers = " and ".join(name for name in ("MPI", "Gloo", "NCCL") if answer[name.lower()])
    return Check("ok", f"{answer['version']}, with {controllers}")


def _absent(error: str, remedy: str) -> Check:
    if error.startswith("ModuleNotFoundError"):
        return Check("missing", "not installed", remedy)
    return Check("broken", error, remedy)
