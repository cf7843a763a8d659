"""Building native/ with CMake. setup.py runs this file too, so it imports nothing of ours."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Options = Mapping[str, Sequence[str]]  # CMake variables, each with a list as its value


class InstructionSet(NamedTuple):
    name: str
    flags: str  # of the compiler
    needs: str = ""  # as /proc/cpuinfo names them


_AVX2 = "avx2 fma f16c bmi1 bmi2 abm movbe"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512cd avx512dq avx512vl"
_X86 = (  # AMX is used only where the system then grants it
    InstructionSet(
        "avx512-bf16",
        "-march=skylake-avx512 -mavx512bf16 -mamx-tile -mamx-bf16",
        f"{_AVX512} avx512_bf16",
    ),
    InstructionSet("avx512", "-march=skylake-avx512", _AVX512),
    InstructionSet("avx2", "-march=haswell -mtune=generic", _AVX2),
    InstructionSet("sse4", "-march=nehalem"),
)


class BuildError(Exception):
    """Its text is the first error, and `log` has the command with all of its output."""

    log = ""


def instruction_sets() -> Sequence[InstructionSet]:
    """Those of this machine's architecture, the fastest first."""
    machine = platform.machine()
    if machine in ("x86_64", "AMD64"):
        return _X86
    return [InstructionSet("neon" if machine in ("aarch64", "arm64") else machine, "")]


def usable_instruction_sets() -> list[InstructionSet]:
    """Those that this CPU has, the fastest first."""
    found: set[str] = set()
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        found.update(next((line for line in lines if line.startswith("flags")), "").split())
    return [each for each in instruction_sets() if found.issuperset(each.needs.split())]


def compiler() -> list[str] | None:
    """Return $CXX, or the first C++ compiler on the PATH."""
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["g++"], ["clang++"], ["c++"]]:
        if shutil.which(command[0]):
            return command
    return None


def source_digest(native: Path, target: str) -> str:
    """A name for all that the target is compiled from."""
    paths = [native / "CMakeLists.txt", *native.glob("include/*.h")]
    for path in (*native.glob("*/*.h"), *native.glob("*/*.cc")):
        paths += [path] * ((path.parent.name == "tensorflow") == (target == "heptrkx_op"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


def installed_name(instructions: InstructionSet, digest: str) -> str:
    """Of the library in heptrkx/lib/. One that was built from other sources is never taken."""
    return f"libheptrkx-{instructions.name}-{digest}.so"


def build(native: Path, target: str, options: Options, path: Path) -> None:
    """Compile the target, and copy its library to `path`."""
    import cmake
    import ninja

    variables = {"CMAKE_MAKE_PROGRAM": [os.path.join(ninja.BIN_DIR, "ninja")], **options}
    variables |= {"CMAKE_CXX_FLAGS": [], "CMAKE_BUILD_TYPE": []}  # whatever the environment says
    defined = [f"-D{name}={';'.join(values)}" for name, values in variables.items()]
    jobs = str(min(os.cpu_count() or 1, 4))
    with tempfile.TemporaryDirectory() as folder:
        for arguments in (
            ["-S", str(native), "-B", folder, "-G", "Ninja", *defined],
            ["--build", folder, "--target", target, "--parallel", jobs],
        ):
            command = [os.path.join(cmake.CMAKE_BIN_DIR, "cmake"), *arguments]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                output = done.stdout + done.stderr
                errors = [line.strip() for line in output.splitlines() if "error:" in line]
                error = BuildError(errors[0] if errors else f"status {done.returncode}")
                error.log = f"{shlex.join(command)}\n{output}"
                raise error
        shutil.copyfile(next(Path(folder).glob(f"lib{target}.*")), path)
