"""The C++ compiler, which our kernels and Horovod are built with."""

import ctypes
import functools
import logging
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from heptrkx.errors import InputError
from heptrkx.system.atomic import replacing
from heptrkx.system.cache import cache_dir, digest
from heptrkx.system.cached_file import made_once
from heptrkx.system.stop_requests import sparing_children

log = logging.getLogger(__name__)

_HEADERS = Path(__file__).parent / "src"
_FLAGS: tuple[str, ...] = ("-std=c++17", "-O3", "-pthread", "-fPIC")
_FLAGS += ("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math")  # no sum is reordered


def compiler() -> list[str] | None:
    """$CXX, or the first C++ compiler on the PATH."""
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["g++"], ["clang++"], ["c++"]]:
        if shutil.which(command[0]):
            return command
    return None


def require_compiler(purpose: str) -> list[str]:
    if command := compiler():
        return command
    looked = f"CXX={os.environ['CXX']}" if os.environ.get("CXX") else "g++, clang++ or c++"
    raise InputError(f"{purpose} needs a C++ compiler, and {looked} was not found")


def target_flags() -> list[str]:
    """What instructions to use: this CPU's, unless $HEPTRKX_KERNEL_FLAGS says otherwise."""
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    return shlex.split(os.environ.get("HEPTRKX_KERNEL_FLAGS") or native)


def cpu_type() -> list[str]:
    """The instruction sets and the C library, so that unlike nodes can share one cache."""
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:
        lines = [f"flags {platform.processor()}"]
    sets = [line for line in lines if line.startswith(("flags", "Features"))]
    return [platform.machine(), *sets, *platform.libc_ver()]


def run_compiler(cxx: list[str], arguments: Sequence[str | Path], what: str, report: Path) -> None:
    with sparing_children():
        done = subprocess.run([*cxx, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        report.write_text(f"{shlex.join(map(str, done.args))}\n{done.stderr}")
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        cause = errors[0] if errors else f"status {done.returncode}"
        raise InputError(f"{cxx[0]} could not compile {what} ({cause}); see {report}")


@functools.cache
def native_library(source: Path, what: str) -> ctypes.CDLL:
    """One C++ file, with the headers beside it, compiled for this CPU if the cache lacks it."""
    headers = sorted([*source.parent.glob("*.h"), *_HEADERS.glob("*.h")])
    texts = [path.read_text() for path in (source, *headers)]
    key = digest([texts, cpu_type(), _FLAGS, target_flags()])
    path = cache_dir("kernels") / f"{source.stem}-{key}.so"

    def make() -> None:
        cxx = require_compiler(what)
        log.info("compiling %s for this CPU, once (a few seconds)", what)
        with replacing(path) as partial:
            arguments = [*_FLAGS, *target_flags(), f"-I{_HEADERS}", "-shared", str(source)]
            run_compiler(cxx, [*arguments, "-o", partial], what, path.with_suffix(".log"))

    made_once(path, make)
    with suppress(OSError):  # as when it was built on a newer system
        return ctypes.CDLL(str(path))
    made_once(path, make, distrust=True)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise InputError(f"cannot load {what}: {error}") from None


@functools.cache
def optional_library(source: Path, what: str) -> ctypes.CDLL | None:
    """The same, for work that can also be done without it."""
    try:
        return native_library(source, what)
    except InputError as error:
        log.warning("%s, so a slower way is taken", error)
        return None


def call(function: Any, *arguments: np.ndarray | int | None) -> int:
    """A C function of pointers and int64, which returns int64 or nothing. Other threads run."""
    function.restype = ctypes.c_int64
    numbers = (x.ctypes.data if isinstance(x, np.ndarray) else int(x or 0) for x in arguments)
    return function(*map(ctypes.c_int64, numbers))
