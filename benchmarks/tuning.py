"""Finding a baseline's best allocator and thread settings, by trying them."""

import ctypes.util
from collections.abc import Callable
from contextlib import ExitStack

from benchmarks.cases import Environment, Worker, interleave

Options = dict[str, Environment]

# A freed tensor's pages stay with the process, and are huge, as under our own engines.
_KEEPS_PAGES = ("mmap_max=0", f"trim_threshold={1 << 40}", "arena_max=1", "hugetlb=1")
_TENSORFLOW_POOL = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "TF_CPU_BFC_MEM_LIMIT_IN_MB": "100000"}
_THREADS: dict[str, Options] = {
    "tensorflow": {
        "one op at a time": {"TF_NUM_INTEROP_THREADS": "1"},
        "one thread an op": {"TF_NUM_INTRAOP_THREADS": "1"},
        "oneDNN on": {"TF_ENABLE_ONEDNN_OPTS": "1"},
        "oneDNN off": {"TF_ENABLE_ONEDNN_OPTS": "0"},
    },
    "torch": {
        "pinned, spinning threads": {"OMP_PROC_BIND": "true", "OMP_WAIT_POLICY": "active"},
        "one thread": {"OMP_NUM_THREADS": "1"},
    },
    "onnxruntime": {"one thread": {"OMP_NUM_THREADS": "1"}},
}
ROUNDS = 3


def allocators(framework: str) -> Options:
    tunables = ":".join(f"glibc.malloc.{each}" for each in _KEEPS_PAGES)
    options: Options = {"malloc": {}, "malloc that keeps huge pages": {"GLIBC_TUNABLES": tunables}}
    for name in ("tcmalloc_minimal", "jemalloc"):
        if library := ctypes.util.find_library(name):
            options[name.removesuffix("_minimal")] = {"LD_PRELOAD": library}
    if framework == "tensorflow":
        options["TensorFlow's pool"] = _TENSORFLOW_POOL
    return options


def best_settings(
    framework: str, start: Callable[[Environment], Worker]
) -> tuple[str, Environment]:
    """In words, and as variables. `start` gives a worker with one event."""
    allocator, environment = _fastest(allocators(framework), start)
    threads: Options = {"default threads": {}} | _THREADS[framework]
    name, environment = _fastest({k: environment | more for k, more in threads.items()}, start)
    return f"{allocator} and {name}", environment


def _fastest(options: Options, start: Callable[[Environment], Worker]) -> tuple[str, Environment]:
    with ExitStack() as stack:
        turns = {name: (stack.enter_context(start(each)), [0]) for name, each in options.items()}
        seconds = interleave(turns, ROUNDS)
    print({name: round(spent, 4) for name, spent in seconds.items()}, flush=True)
    best = min(seconds, key=seconds.__getitem__)
    return best, options[best]
