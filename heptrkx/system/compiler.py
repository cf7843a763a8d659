"""Compiling a CMake target of native/ for this CPU, once, into the cache."""

import logging
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from heptrkx.errors import InputError
from heptrkx.system.atomic import replacing
from heptrkx.system.cache import NATIVE, cache_dir, digest
from heptrkx.system.cached_file import made_once
from heptrkx.system.stop_requests import sparing_children

log = logging.getLogger(__name__)

T = TypeVar("T")

Options = Mapping[str, Sequence[str]]  # CMake variables, each with a list as its value


def compiler() -> list[str] | None:
    """Return $CXX, or the first C++ compiler on the PATH."""
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["g++"], ["clang++"], ["c++"]]:
        if shutil.which(command[0]):
            return command
    return None


def target_flags() -> list[str]:
    """Choose this CPU's instructions, unless $HEPTRKX_KERNEL_FLAGS says otherwise."""
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    return shlex.split(os.environ.get("HEPTRKX_KERNEL_FLAGS") or native)


def cpu_type() -> list[str]:
    """List the instruction sets and the C library, so that unlike nodes can share one cache."""
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:
        lines = [f"flags {platform.processor()}"]
    sets = [line for line in lines if line.startswith(("flags", "Features"))]
    return [platform.machine(), *sets, *platform.libc_ver()]


def load_target(
    target: str, what: str, load: Callable[[str], T], options: Options, built_for: object = None
) -> T:
    """Call `load` with the path of the target's library, which is compiled if need be.

    Args:
        what: names the library in messages.
        load: raises OSError if the file cannot be loaded. It is then compiled once more.
        built_for: stands for whatever the `options` point to, such as TensorFlow's version.
    """
    sources = sorted([NATIVE / "CMakeLists.txt", *NATIVE.glob("*/*.h"), *NATIVE.glob("*/*.cc")])
    key = digest([[each.read_text() for each in sources], built_for, cpu_type(), target_flags()])
    path = cache_dir("kernels") / f"{target}-{key}.so"
    made_once(path, lambda: _compile(target, what, options, path))
    with suppress(OSError):  # as when it was built on a newer system
        return load(str(path))
    made_once(path, lambda: _compile(target, what, options, path), distrust=True)
    try:
        return load(str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot load {what}: {error}") from None


def _compile(target: str, what: str, options: Options, path: Path) -> None:
    import cmake
    import ninja

    if not (cxx := compiler()):
        looked = f"CXX={os.environ['CXX']}" if os.environ.get("CXX") else "g++, clang++ or c++"
        raise InputError(f"{what} needs a C++ compiler, and {looked} was not found")
    log.info("compiling %s for this CPU, once (under a minute)", what)
    variables = {"HEPTRKX_CPU_FLAGS": target_flags(), "CMAKE_CXX_COMPILER": cxx, **options}
    variables |= {"CMAKE_MAKE_PROGRAM": [os.path.join(ninja.BIN_DIR, "ninja")]}
    variables |= {"CMAKE_CXX_FLAGS": [], "CMAKE_BUILD_TYPE": []}  # whatever the environment says
    defined = [f"-D{name}={';'.join(values)}" for name, values in variables.items()]
    with tempfile.TemporaryDirectory() as folder, sparing_children():
        for arguments in (
            ["-S", str(NATIVE), "-B", folder, "-G", "Ninja", *defined],
            ["--build", folder, "--target", target, "--parallel", "2"],
        ):
            command = [os.path.join(cmake.CMAKE_BIN_DIR, "cmake"), *arguments]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                output, report = done.stdout + done.stderr, path.with_suffix(".log")
                report.write_text(f"{shlex.join(command)}\n{output}")
                errors = [line.strip() for line in output.splitlines() if "error:" in line]
                cause = errors[0] if errors else f"status {done.returncode}"
                raise InputError(f"{cxx[0]} could not compile {what} ({cause}); see {report}")
        with replacing(path) as partial:
            shutil.copyfile(next(Path(folder).glob(f"lib{target}.*")), partial)
