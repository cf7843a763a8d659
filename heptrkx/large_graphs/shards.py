"""Tables whose rows are dealt out among the ranks, and fetched from their owners over MPI.

A thread on each rank answers the others, so a read needs no step in common. One-sided MPI would
spare that thread, but Open MPI cannot do it over TCP while Horovod's thread also calls MPI.
"""

import threading
import time
from typing import Any

import numpy as np

from heptrkx.data.store.tables import Table, row_bytes
from heptrkx.errors import InputError
from heptrkx.system.launch import Launch
from heptrkx.system.team import mpi_world

_ASK, _ANSWER = 1, 2  # tags
_RUN, _ROWS = 0, 1  # kinds of question
_NAP = 5e-5, 2e-3  # seconds between polls, rising: MPI's own waits spin on a core
_MESSAGE_BYTES = 1 << 26  # MPI counts in 32 bits, and the owner copies what it is asked for
_FAREWELL = 10  # seconds that a rank goes on serving those that have not finished


class Shards:
    """This rank's slices. Every rank makes one together, and adds the same tables in order."""

    def __init__(self, launch: Launch) -> None:
        if not launch.mpi:
            raise InputError(
                "a sharded store needs an MPI launch: mpirun, horovodrun without --gloo, or "
                f"srun --mpi=pmix. This job was started by {launch.launcher or 'no launcher'}; "
                "data.store=shared and disk work under any."
            )
        world = mpi_world(launch, "a sharded store")
        from mpi4py import MPI

        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise InputError(
                "a sharded store needs MPI_THREAD_MULTIPLE, which this MPI does not give; drop "
                "horovodrun's --mpi-threads-disable, or use data.store=shared"
            )
        self._mpi, self._peers = MPI, world.Dup()  # its own, apart from Horovod's traffic
        self.rank, self.size = self._peers.rank, self._peers.size
        self.slices: list[np.ndarray] = []
        self._asking, self._closing = threading.Lock(), threading.Event()
        self._server = threading.Thread(target=self._serve, name="shards", daemon=True)
        self._server.start()

    def add(self, source: Table) -> "ShardedTable":
        bounds = np.arange(self.size + 1) * source.shape[0] // self.size
        self.slices.append(source.read(int(bounds[self.rank]), int(bounds[self.rank + 1])))
        return ShardedTable(self, len(self.slices) - 1, source, bounds)

    def fetch(self, questions: list[tuple[int, np.ndarray, np.ndarray]]) -> None:
        """Put each question to its owner, all at once, and the answers into the arrays given."""
        with self._asking:
            pending = []
            for owner, question, answer in questions:
                if owner == self.rank:
                    answer[:] = self._answer(question)
                else:
                    pending.append(self._peers.Irecv([answer, self._mpi.BYTE], owner, _ANSWER))
                    pending.append(self._peers.Isend(question, owner, _ASK))
            self._wait(pending)

    def close(self) -> None:
        """Another rank's loader may still be reading ahead, so wait for it, within reason."""
        self._wait([self._peers.Ibarrier()], time.monotonic() + _FAREWELL)
        self._closing.set()
        self._server.join()
        self.slices.clear()

    def _wait(self, pending: list[Any], deadline: float = np.inf) -> None:
        nap = _NAP[0]
        while not self._mpi.Request.Testall(pending) and time.monotonic() < deadline:
            time.sleep(nap)
            nap = min(1.2 * nap, _NAP[1])

    def _answer(self, question: np.ndarray) -> np.ndarray:
        held, kind, rows = self.slices[question[0]], question[1], question[2:]
        return held[rows[0] : rows[1]] if kind == _RUN else held.take(rows, axis=0)

    def _serve(self) -> None:
        status, nap = self._mpi.Status(), _NAP[0]
        sending: list[Any] = []
        while not self._closing.is_set():
            sending = [request for request in sending if not request.Test()]
            message = self._peers.Improbe(self._mpi.ANY_SOURCE, _ASK, status)
            if message is None:
                time.sleep(nap)
                nap = _NAP[0] if sending else min(1.2 * nap, _NAP[1])
                continue
            question = np.empty(status.Get_count(self._mpi.INT64_T), np.int64)
            self._wait([message.Irecv(question)])
            answer = [self._answer(question), self._mpi.BYTE]
            sending.append(self._peers.Isend(answer, status.Get_source(), _ANSWER))
            nap = _NAP[0]


class ShardedTable:
    def __init__(self, shards: Shards, number: int, source: Table, bounds: np.ndarray) -> None:
        self._shards, self._number, self._bounds = shards, number, bounds
        self.shape, self.dtype = source.shape, source.dtype
        self._most = max(1, _MESSAGE_BYTES // max(8, row_bytes(source)))  # rows in a message

    def read(self, start: int, stop: int) -> np.ndarray:
        found = np.empty((stop - start, *self.shape[1:]), self.dtype)
        questions = []
        for owner, low, high in self._stretches(np.clip(self._bounds, start, stop)):
            run = np.array([low, high]) - self._bounds[owner]
            questions.append((owner, self._question(_RUN, run), found[low - start : high - start]))
        self._shards.fetch(questions)
        return found

    def gather(self, rows: np.ndarray) -> np.ndarray:
        owners = np.searchsorted(self._bounds, rows, side="right") - 1
        order = np.argsort(owners.astype(np.min_scalar_type(len(self._bounds))), kind="stable")
        wanted = rows[order]
        ends = np.searchsorted(owners[order], np.arange(len(self._bounds)))
        by_owner = np.empty((len(rows), *self.shape[1:]), self.dtype)
        self._shards.fetch(
            [
                (owner, self._question(_ROWS, wanted[a:b] - self._bounds[owner]), by_owner[a:b])
                for owner, a, b in self._stretches(ends)
            ]
        )
        found = np.empty_like(by_owner)
        found[order] = by_owner
        return found

    def _question(self, kind: int, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([[self._number, kind], rows], dtype=np.int64)

    def _stretches(self, ends: np.ndarray) -> list[tuple[int, int, int]]:
        """Cut each owner's stretch between `ends` to the size of a message."""
        return [
            (owner, low, min(low + self._most, int(ends[owner + 1])))
            for owner in np.flatnonzero(np.diff(ends)).tolist()
            for low in range(ends[owner], ends[owner + 1], self._most)
        ]
