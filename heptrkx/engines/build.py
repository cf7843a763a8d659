"""Compiling the fused op against the installed TensorFlow, once for each CPU type."""

import logging
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from heptrkx.system.atomic import replacing
from heptrkx.system.cache import cache_dir, digest
from heptrkx.system.cached_file import made_once
from heptrkx.system.compiler import cpu_type, require_compiler, run_compiler, target_flags

log = logging.getLogger(__name__)

SOURCES = Path(__file__).parent / "src"
ARITHMETIC = (
    *("backward.cc", "products.cc", "forward.cc", "linear.cc", "formula.cc", "arrange.cc"),
    *("hops.cc", "dense.cc"),
)
_OPS = ("ops.cc", "hop_ops.cc")
# Fused multiply-adds are allowed. Reordering sums (-ffast-math) is not.
ARITHMETIC_FLAGS = ("-std=c++17", "-O3", "-ffp-contract=fast", "-fno-math-errno")


def library_path() -> Path:
    """Where the cache keeps the op for this CPU and TensorFlow."""
    import tensorflow as tf

    sources = {path.name: path.read_text() for path in sorted(SOURCES.iterdir())}
    key = digest([sources, tf.__version__, tf.__git_version__, cpu_type(), target_flags()])
    return cache_dir("kernels") / f"fused-{key}.so"


def library(distrust: bool = False) -> Path:
    """The op's shared library, compiled if the cache lacks it whole, or if we `distrust` that."""
    import tensorflow as tf

    path = library_path()
    flags = tf.sysconfig.get_compile_flags(), tf.sysconfig.get_link_flags()
    made_once(path, lambda: _compile(path, *flags), distrust)
    return path


def _compile(path: Path, compile_flags: list[str], link_flags: list[str]) -> None:
    cxx = require_compiler("the fused op")
    log.info("compiling the fused op for this CPU, once (under a minute)")

    def run(*arguments: str | Path) -> None:
        run_compiler(cxx, arguments, "the fused op", path.with_suffix(".log"))

    # Only the arithmetic gets this CPU's instructions. TensorFlow's headers must not see them.
    abi = [flag for flag in compile_flags if flag.startswith("-D_GLIBCXX")]
    flags = {name: ["-O1", "-w", "-DNDEBUG", *compile_flags] for name in _OPS}
    flags |= {name: [*ARITHMETIC_FLAGS, *target_flags(), *abi] for name in ARITHMETIC}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:

        def compile_one(name: str) -> Path:
            result = Path(folder, f"{name}.o")
            run("-c", "-fPIC", "-fvisibility=hidden", *flags[name], SOURCES / name, "-o", result)
            return result

        objects = list(pool.map(compile_one, flags))
        with replacing(path) as partial:
            run("-shared", *objects, *link_flags, "-o", partial)
