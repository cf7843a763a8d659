"""Memory that all the ranks on a host map, and that vanishes with the last of them."""

import mmap
import os
import socket
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from heptrkx.errors import InputError, cause_of
from heptrkx.system.team import Team


class Segment(NamedTuple):
    pages: mmap.mmap
    place: int  # of this rank among those that share it
    sharers: int


def host_segment(team: Team, size: int, folder: Path) -> Segment:
    """`size` bytes in the tmpfs `folder`, once for each host. Every rank calls this together.

    The file loses its name before it gets its first byte, so a kill cannot leave memory behind.
    """
    mine = team.together(lambda: _host(folder))
    sharers = [rank for rank, host in enumerate(team.allgather(mine)) if host == mine]
    path = folder / f"heptrkx-{team.broadcast(uuid.uuid4().hex)}-{sharers[0]}"
    with ExitStack() as stack:

        def open_file() -> int:
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            except OSError as error:
                raise InputError(f"data.shared_dir {folder}: {cause_of(error)}") from None
            stack.callback(os.close, descriptor)
            return descriptor

        try:
            descriptor = team.together(open_file)
        finally:
            with suppress(OSError):
                path.unlink()
        team.together(lambda: _reserve(descriptor, size, folder) if team.rank == sharers[0] else 0)
        return Segment(mmap.mmap(descriptor, size), sharers.index(team.rank), len(sharers))


def _host(folder: Path) -> tuple[str, str, int]:
    """The same for ranks that see one `folder`. Containers on a machine may each have their own."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    try:
        return socket.gethostname(), boot.read_text() if boot.exists() else "", folder.stat().st_dev
    except OSError as error:
        raise InputError(f"data.shared_dir {folder}: {cause_of(error)}") from None


def _reserve(descriptor: int, size: int, folder: Path) -> None:
    """Claim every page now: touching one that a full tmpfs cannot give is a bus error."""
    room = os.fstatvfs(descriptor)
    free = room.f_bavail * room.f_frsize
    cause = f"has {free / 1e6:,.1f} MB free"
    if size <= free or not room.f_blocks:  # a tmpfs without a limit reports no blocks
        try:
            return os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            cause = f"cannot give it ({cause_of(error)})"
    raise InputError(
        f"a shared store needs {size / 1e6:,.1f} MB of shared memory on {socket.gethostname()}, "
        f"but data.shared_dir {folder} {cause}. Enlarge it (--shm-size in a container), or set "
        "data.store to disk or sharded."
    )
