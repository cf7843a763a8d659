"""Processes that act together, with no TensorFlow: the base of backends and of MPI conversion."""

import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain
from typing import Any, TypeVar

from heptrkx.errors import InputError, Stopped, shared
from heptrkx.system.launch import Launch, detect
from heptrkx.system.machine import cores_per_rank
from heptrkx.system.mpi_setup import off_the_network, prepare_mpi

T = TypeVar("T")

_TURN_BYTES = 1 << 24  # about how much `in_turns` gathers at once


class Team:
    """One process. Subclasses have more, called ranks."""

    rank, size = 0, 1

    def __init__(self, cores: int = 1) -> None:
        self.cores = cores  # this rank's

    def allgather(self, value: T) -> list[T]:
        """Each rank's Python value."""
        return [value]

    def in_turns(self, value: T) -> Iterator[T]:
        """Each rank's value, gathered a few at a time, so that merging them needs the same memory
        on any number of ranks. Every rank must take them all."""
        if self.size == 1:
            yield value
            return
        turns = [end // _TURN_BYTES for end in accumulate(self.allgather(len(pickle.dumps(value))))]
        for turn in dict.fromkeys(turns):
            offered = [value] if turn == turns[self.rank] else []
            yield from chain.from_iterable(self.allgather(offered))

    def broadcast(self, value: T) -> T:
        """Rank 0's Python value."""
        return self.allgather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def together(self, action: Callable[[], T]) -> T:
        """Run `action` on every rank. Bad input or a stop on any raises on all, so none waits."""
        try:
            result = action()
        except (InputError, Stopped) as error:
            if self.size > 1:
                self._raise_first((str(error), isinstance(error, Stopped)))
            raise
        self._raise_first(None)
        return result

    def from_first(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0 alone, and give every rank its result or its error."""
        return self.broadcast(self.together(lambda: action() if self.rank == 0 else None))  # type: ignore[return-value]

    def _raise_first(self, own: tuple[str, bool] | None) -> None:
        """Each rank gives its message, if any, and whether that is only the reason for a stop."""
        found = [(each[1], rank, each[0]) for rank, each in enumerate(self.allgather(own)) if each]
        if found:
            is_stop, rank, message = min(found)
            if is_stop:
                raise Stopped(message) from None
            raise shared(InputError(f"on rank {rank}: " * bool(rank) + message)) from None


def merged(tallies: Iterable[T]) -> T:
    """Merge all into the first, by its method `merge`."""
    total: Any = next(others := iter(tallies))
    for other in others:
        total.merge(other)
    return total


class MpiTeam(Team):
    def __init__(self, launch: Launch, cores: int) -> None:
        super().__init__(cores)
        self._world = mpi_world(launch, "sharing this command among ranks")
        self.rank, self.size = self._world.rank, self._world.size
        report = sys.excepthook

        def abort(*error: Any) -> None:
            """A rank that crashed would otherwise wait in MPI_Finalize, and the others for it."""
            report(*error)
            self._world.Abort(1)

        sys.excepthook = abort

    def allgather(self, value: T) -> list[T]:
        # Arrive by polling: MPI's own wait spins, on a core that a busy rank could use.
        arrived, began = self._world.Ibarrier(), time.monotonic()
        while not arrived.Test():
            time.sleep(min((time.monotonic() - began) / 2, 0.005))
        return self._world.allgather(value)


def launched_team(workers: int | None) -> Team:
    """The ranks of an MPI launch, or else this process."""
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}, but must be at least 1")
    launch = detect()
    cores = workers or cores_per_rank(launch.local_size)
    return MpiTeam(launch, cores) if launch.size > 1 else Team(cores)


def mpi_world(launch: Launch, purpose: str) -> Any:
    """mpi4py's world, once it is known to hold all the launched processes."""
    if not launch.mpi:
        raise InputError(
            f"{purpose} needs an MPI launch (mpirun, or srun --mpi=pmix), but {launch.launcher} "
            f"started these {launch.size} processes without MPI"
        )
    prepare_mpi()
    try:
        with off_the_network():
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{purpose} needs mpi4py ({cause}); run `heptrkx install-horovod`"
        ) from None
    if MPI.COMM_WORLD.size != launch.size:
        raise InputError(
            f"{purpose} needs an MPI launch: {launch.launcher} started {launch.size} processes, "
            f"but mpi4py sees a world of {MPI.COMM_WORLD.size}. This is an MPI mismatch: the "
            "launcher is not from the MPI that mpi4py loads."
        )
    return MPI.COMM_WORLD
