"""Asking questions of the installed stack in a child process, which may crash without harm."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from typing import Any

_TIMEOUT = 600  # seconds; one probe compiles the fused op

TENSORFLOW = """
import tensorflow as tf
answer = {"version": tf.__version__, "gpus": len(tf.config.list_physical_devices("GPU"))}
answer["cuda"] = tf.test.is_built_with_cuda()
"""
HOROVOD = """
import horovod, horovod.tensorflow as hvd
answer = {"mpi": bool(hvd.mpi_built()), "gloo": bool(hvd.gloo_built())}
answer |= {"nccl": bool(hvd.nccl_built()), "version": horovod.__version__}
"""
MPI4PY = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
answer = {"library": MPI.Get_library_version().split(",")[0].strip()}
"""
LIBRARY = """
from heptrkx.system.native import loaded
answer = {"library": loaded().path, "instructions": loaded().instructions}
"""
FUSED = """
from heptrkx.engines.op import op_library
answer = {"library": op_library().path}
"""


def tool_path() -> str:
    """The PATH with this environment's programs first, as if it were active."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


def find_tool(name: str) -> str | None:
    return shutil.which(name, path=tool_path())


def output_of(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()


def ask(code: str) -> dict[str, Any]:
    """The `answer` that `code` sets, or {"error": its last words}."""
    script = f"{code}\nimport json\nprint(json.dumps(answer))"
    try:
        done = subprocess.run(
            [sys.executable, "-c", script],
            capture_output=True,
            text=True,
            timeout=_TIMEOUT,
            env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ},
            check=False,
        )
    except subprocess.TimeoutExpired:
        return {"error": f"no answer in {_TIMEOUT} s"}
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        return {"error": last.removeprefix("heptrkx.errors.InputError: ")}
    return json.loads(done.stdout.strip().rpartition("\n")[2])
