"""Running a command with its memory capped by the kernel, page cache included."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.turns import environment


class Used(NamedTuple):
    seconds: float
    resident: int  # the most bytes
    read: int  # bytes from the device
    is_capped: bool
    output: str


def evict(*paths: Path) -> None:
    """From the page cache, where another cgroup may hold their pages."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_capped(command: Sequence[str | Path], cap: int | None) -> Used:
    with _cgroup(cap) as group:
        entering = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(group)]
        line = [*(entering if group else []), *map(str, command)]
        began, resident = time.perf_counter(), 0
        with tempfile.TemporaryFile("w+") as output:
            job = subprocess.Popen(line, stdout=output, env=environment())
            while not (ended := os.wait4(job.pid, os.WNOHANG))[0]:
                # The kernel's high-water mark. That of wait4 would include this process's own.
                mark = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{job.pid}/status").read_text())
                resident = int(mark[1]) * 1024 if mark else resident
                time.sleep(0.05)
            if status := os.waitstatus_to_exitcode(ended[1]):
                raise SystemExit(f"{command} ended with status {status}")
            seconds, read = time.perf_counter() - began, ended[2].ru_inblock * 512
            output.seek(0)
            return Used(seconds, resident, read, bool(group), output.read())


@contextmanager
def _cgroup(cap: int | None) -> Iterator[Path | None]:
    """A new one inside our own, or None where this machine allows none."""
    groups = dict(x.split(":", 2)[1:] for x in Path("/proc/self/cgroup").read_text().splitlines())
    kind, limit = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    group = Path("/sys/fs/cgroup", kind, groups[kind].lstrip("/"), f"heptrkx-{os.getpid()}")
    if cap is None or not os.access(group.parent, os.W_OK):
        yield None
        return
    group.mkdir()
    try:
        if is_possible := (group / limit).exists():
            (group / limit).write_text(str(cap))
        yield group if is_possible else None
    finally:
        group.rmdir()
