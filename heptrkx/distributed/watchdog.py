"""Naming a rank that has died or stalled, which a collective would wait for without end.

A thread on each rank sends rank 0 a datagram every tick: how many collectives the rank has entered,
and for how long it has waited in the last. Rank 0 answers with its verdict, if it has one. Time is
counted in ticks, so a job that is suspended as a whole loses no rank.
"""

import json
import logging
import math
import os
import platform
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psutil

from heptrkx.errors import RankLost, shared
from heptrkx.system.team import Team

log = logging.getLogger(__name__)

_TICK = 0.25  # seconds, as are these:
_SILENCE = 45  # without a datagram, after which a rank is lost
_SILENCE_AFTER_FAILURE = 1.5  # the same, once a collective has failed
_GRACE = 4  # between a verdict and ending a process that is stuck


class _Beat(NamedTuple):
    entered: int  # collectives
    waited: float  # seconds in the last one; 0 if it has left that
    failed: bool
    worked: float = math.inf  # seconds since it last said that it is working alone
    silent: float = 0.0  # seconds since this arrived


class Watchdog:
    """All ranks make one together. `rescue` is called if this one is ended inside a collective."""

    def __init__(self, team: Team, timeout: float, rescue: Callable[[], None]) -> None:
        self._rank, self._timeout, self._rescue = team.rank, timeout, rescue
        self._hosts = team.allgather(platform.node())
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("" if len(set(self._hosts)) > 1 else "127.0.0.1", 0))
        own = secrets.token_hex(16), self._socket.getsockname()[1], _addresses()
        self._token, self._port, self._first = team.broadcast(own)
        if self._hosts[self._rank] == self._hosts[0]:
            self._first = ["127.0.0.1"]
        self._own, self._waiting = _Beat(0, 0, False), False
        self._beats: dict[int, _Beat] = {}  # of the ranks that were ever heard
        self._verdict: tuple[list[int], str] | None = None  # who is lost, and the message
        self._lock, self._closed = threading.Lock(), False
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._verdict and not self._rank:
            time.sleep(2 * _TICK)  # for the others to hear it
        self._closed = True

    @contextmanager
    def waiting(self) -> Iterator[None]:
        with self._lock:
            self._own, self._waiting = (
                _Beat(self._own.entered + 1, 0, False, self._own.worked),
                True,
            )
        try:
            yield
        finally:
            with self._lock:
                self._own, self._waiting = self._own._replace(waited=0), False

    def note_work(self) -> None:
        with self._lock:
            self._own = self._own._replace(worked=0)

    def explain(self, cause: str) -> RankLost:
        """The error for a collective that failed."""
        with self._lock:
            self._own = self._own._replace(failed=True)
        deadline = time.monotonic() + 2 * _SILENCE_AFTER_FAILURE
        while not self._verdict and time.monotonic() < deadline:
            time.sleep(_TICK / 5)
        if not self._verdict:
            return RankLost(f"the ranks lost touch: {cause}")
        error = RankLost(self._verdict[1])
        return error if self._speaks else shared(error)

    @property
    def _speaks(self) -> bool:
        """One rank reports for all: 0, or 1 if 0 has fallen silent."""
        return self._rank == (0 in self._silent(_SILENCE_AFTER_FAILURE))

    def _watch(self) -> None:
        known, overdue, ticks = 0.0, 0.0, 0
        with self._socket:
            while not self._closed:
                self._talk()
                ticks += 1
                if self._rank and not self._beats and ticks * _TICK == _SILENCE:
                    log.warning(
                        "rank %d gets no answer from rank 0 on UDP port %d, so a stall of it "
                        "would go unnamed",
                        *(self._rank, self._port),
                        extra={"every_rank": True},
                    )
                with self._lock:
                    self._own = self._own._replace(worked=self._own.worked + _TICK)
                    if self._waiting:
                        self._own = self._own._replace(waited=self._own.waited + _TICK)
                    self._verdict = self._verdict or self._judge()
                    if self._verdict:
                        known += _TICK
                    # A rank may also be stuck outside a collective, asking the lost one for rows.
                    stuck = self._waiting or known > self._timeout
                    if self._verdict and (stuck or self._rank in self._verdict[0]):
                        overdue += _TICK
                        self._end_if_stuck(overdue, *self._verdict)

    def _end_if_stuck(self, overdue: float, lost: list[int], message: str) -> None:
        """Nothing can interrupt a collective. The lost rank goes first, which may free the rest."""
        if overdue == _TICK:
            if self._waiting:
                self._rescue()
            if self._speaks:
                log.warning("%s", message, extra={"every_rank": True})
        if overdue >= (_GRACE / 2 if self._rank in lost else _GRACE) and not self._closed:
            print(f"heptrkx: error on rank {self._rank}: {message}", file=sys.stderr, flush=True)
            os._exit(1)

    def _talk(self) -> None:
        """For one tick."""
        for address in self._first if self._rank else ():
            self._send((address, self._port))
        for rank, beat in self._beats.items():
            self._beats[rank] = beat._replace(silent=beat.silent + _TICK)
        deadline = time.monotonic() + _TICK
        while (left := deadline - time.monotonic()) > 0:
            self._socket.settimeout(left)
            with suppress(OSError, ValueError, TypeError):  # the time is up, or a stray datagram
                data, sender = self._socket.recvfrom(4096)
                token, rank, beat, verdict = json.loads(data)
                if token == self._token:
                    self._beats[rank] = _Beat(*beat)
                    if self._rank:
                        self._first, self._verdict = [sender[0]], self._verdict or verdict
                    else:
                        self._send(sender)

    def _send(self, address: Any) -> None:
        message = self._token, self._rank, self._own, self._verdict
        with suppress(OSError):  # it may have no route; silence is what counts
            self._socket.sendto(json.dumps(message).encode(), address)

    def _silent(self, seconds: float) -> list[int]:
        return [rank for rank, beat in list(self._beats.items()) if beat.silent > seconds]

    def _judge(self) -> tuple[list[int], str] | None:
        beats = self._beats | {self._rank: self._own}
        if any(beat.failed for beat in beats.values()):
            lost = self._silent(_SILENCE_AFTER_FAILURE)
            return self._naming(lost, "has died") if lost else None
        limit = max(min(self._timeout, _SILENCE), _SILENCE_AFTER_FAILURE)
        if lost := self._silent(limit):
            return self._naming(lost, f"has died or frozen: it has been silent for {limit:g} s")
        longest = max(beats.values(), key=lambda beat: beat.waited)
        waited = min(longest.waited, *(beat.worked for beat in beats.values()))
        if self._rank or waited <= self._timeout:
            return None
        late = [rank for rank, beat in beats.items() if beat.entered < longest.entered]
        cause = f"the others waited longer than distributed.stall_timeout={self._timeout:g} s"
        if not late:
            return [], f"a collective that all ranks entered has stalled: {cause}"
        return self._naming(late, f"has stalled: {cause}")

    def _naming(self, ranks: list[int], what: str) -> tuple[list[int], str]:
        ranks = sorted(ranks)
        names = ", ".join(f"rank {rank} on {self._hosts[rank]}" for rank in ranks[:8])
        more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
        return ranks[:256], f"{names}{more} {what}"


def _addresses() -> list[str]:
    found = (each for own in psutil.net_if_addrs().values() for each in own)
    return [x.address for x in found if x.family == socket.AF_INET and x.address[:4] != "127."]
