"""Finding the C++ compiler, which the fused op and Horovod are built with."""

import os
import shlex
import shutil

from heptrkx.errors import InputError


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
