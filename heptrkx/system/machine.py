"""What this process may use: cores and memory, within its cgroup's limits."""

import ctypes
import math
import os
import platform
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path


def cores_per_rank(local_ranks: int, root: Path = Path("/")) -> int:
    """This rank's share of the job's cores on this host.

    A launcher may have bound the rank already, so the job's cores are read from the parent.
    """
    if hasattr(os, "sched_getaffinity"):
        own = os.sched_getaffinity(0)
        try:
            job = own | os.sched_getaffinity(os.getppid())
        except OSError:
            job = own
    else:
        own = job = set(range(os.cpu_count() or 1))
    available = min([len(job), *_cpu_quotas(root)])
    return max(1, min(len(own), available // local_ranks))


def cpu_name() -> str:
    try:
        found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    except OSError:
        found = None
    return found[1] if found else platform.machine()


def memory_limit(root: Path = Path("/")) -> int:
    """Bytes of the machine's memory, or of the tightest cgroup (v1 or v2) around this process."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroups("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += [int(word) for word in _words(folder / name) if word.isdigit()]
    return min(limits)


def peak_memory() -> int:
    """Most resident bytes that this process has held."""
    status = _words(Path("/proc/self/status"))
    if "VmHWM:" in status:  # getrusage would include the peak of the process that forked this one
        return int(status[status.index("VmHWM:") + 1]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def return_freed_memory() -> None:
    """To the system. glibc keeps what a thread has freed for that thread's later use."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _cpu_quotas(root: Path) -> Iterator[int]:
    for folder in _cgroups("cpu", root):
        v1 = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        for words in (_words(folder / "cpu.max"), v1):
            if len(words) == 2 and words[0].isdigit():
                yield math.ceil(int(words[0]) / int(words[1]))


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroup folders and their ancestors: Slurm sets limits on the job's."""
    for line in _words(root / "proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, group = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            inside = Path(group.lstrip("/"))
            for ancestor in (inside, *inside.parents):
                yield root / "sys/fs/cgroup" / controllers / ancestor


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
