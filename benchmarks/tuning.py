"""Finding a baseline's best allocator and thread settings, by trying them."""

import ctypes.util
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.cases import Environment, Worker, interleave

Options = dict[str, Environment]
Start = Callable[[Environment], Worker]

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


class Settings(NamedTuple):
    framework: str
    allocator: str = "malloc"
    threads: str = "default threads"

    def __str__(self) -> str:
        return f"{self.allocator} and {self.threads}"

    @property
    def environment(self) -> Environment:
        threads = _THREADS[self.framework].get(self.threads, {})
        return allocators(self.framework)[self.allocator] | threads


def best_settings(framework: str, start: Start) -> Settings:
    """`start` gives a worker with one event."""
    best = _fastest([Settings(framework, each) for each in allocators(framework)], start)
    return _fastest([best, *(best._replace(threads=each) for each in _THREADS[framework])], start)


def with_best_allocator(settings: Settings, start: Start) -> Settings:
    """For an event so large that one worker at a time fits in memory, and each takes one step."""
    seconds = {}
    for allocator in allocators(settings.framework):
        tried = settings._replace(allocator=allocator)
        with start(tried.environment) as worker:
            seconds[tried] = worker.seconds(0)
    return _least(seconds)


def _fastest(options: Sequence[Settings], start: Start) -> Settings:
    with ExitStack() as stack:
        turns = {each: (stack.enter_context(start(each.environment)), [0]) for each in options}
        return _least(interleave(turns, ROUNDS))


def _least(seconds: dict[Settings, float]) -> Settings:
    print({str(settings): round(spent, 4) for settings, spent in seconds.items()}, flush=True)
    return min(seconds, key=seconds.__getitem__)
