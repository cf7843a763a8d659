"""Compiling a CMake target of native/ on first use, once, into the cache."""

import logging
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from heptrkx.errors import InputError
from heptrkx.system.atomic import replacing
from heptrkx.system.cache import NATIVE, cache_dir, digest
from heptrkx.system.cached_file import made_once
from heptrkx.system.native_build import BuildError, Options, build, compiler, source_digest
from heptrkx.system.stop_requests import sparing_children

log = logging.getLogger(__name__)

T = TypeVar("T")


def load_target(
    target: str, what: str, load: Callable[[str], T], options: Options, built_for: object = None
) -> T:
    """Call `load` with the path of the target's library, which is compiled if need be.

    Args:
        what: names the library in messages.
        load: raises OSError if the file cannot be loaded. It is then compiled once more.
        built_for: stands for whatever the `options` say, such as TensorFlow's version.
    """
    system = platform.machine(), platform.libc_ver()  # so that unlike nodes can share one cache
    key = digest([source_digest(NATIVE, target), built_for, system])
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
    if not (cxx := compiler()):
        looked = f"CXX={os.environ['CXX']}" if os.environ.get("CXX") else "g++, clang++ or c++"
        raise InputError(f"{what} needs a C++ compiler, and {looked} was not found")
    log.info("compiling %s, once (under a minute)", what)
    try:
        with sparing_children(), replacing(path) as partial:
            build(NATIVE, target, {"CMAKE_CXX_COMPILER": cxx, **options}, partial)
    except BuildError as error:
        (report := path.with_suffix(".log")).write_text(error.log)
        raise InputError(f"{cxx[0]} could not compile {what} ({error}); see {report}") from None
