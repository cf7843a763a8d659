"""Leases, which need no lock service."""

import os
import signal
import threading
import time
from unittest import mock

import pytest

import heptrkx
from heptrkx.system import locks
from heptrkx.system.locks import LEASE, exclusive, making
from heptrkx.training.callbacks.logs import Console
from tests.support import running

HOLD = """
import sys, time, pathlib
from heptrkx.system import locks
locks._EXPIRY, locks._TOUCH_EVERY = 1.5, 0.1
with locks.exclusive(pathlib.Path(sys.argv[1]), "it") as is_ours:
    print("held", flush=True)
    while is_ours():
        time.sleep(0.05)
    print("lost", flush=True)
"""


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(locks, "_EXPIRY", 1.5)
    monkeypatch.setattr(locks, "_TOUCH_EVERY", 0.1)
    monkeypatch.setattr(locks, "_SAY_AFTER", 0.1)


def test_converting_and_training_never_ask_for_a_file_lock(tmp_path, small):
    with mock.patch("fcntl.flock") as flock, mock.patch("fcntl.lockf") as lockf:
        heptrkx.convert(small["data.train"], tmp_path / "copy.h5")
        assert heptrkx.train(None, small | {"data.train": None, "simulation.events": 2})["finished"]
    assert not (flock.called or lockf.called)
    assert not list(tmp_path.rglob(f"*{LEASE}"))


def test_a_living_holder_is_respected_and_a_silent_one_outlasted(tmp_path, quick, caplog):
    """A suspended process looks as one that died on another host does."""
    with running([], ["-c", HOLD, tmp_path]) as job:
        job.wait_until(lambda: "held" in job.output)
        with pytest.raises(heptrkx.InputError, match="another job"), exclusive(tmp_path, "it"):
            pass
        os.kill(job.process.pid, signal.SIGSTOP)
        time.sleep(0.1)
        with exclusive(tmp_path, "it") as is_ours:
            os.kill(job.process.pid, signal.SIGCONT)
            assert job.finish() == 0 and "lost" in job.output
            assert is_ours() and (tmp_path / LEASE).exists()
    assert "for the lease of a job that seems to be gone" in caplog.text


def test_a_job_that_has_lost_its_lease_stops_writing(small, quick, monkeypatch, tmp_path):
    def take_it(*_):
        (tmp_path / "run" / LEASE).unlink(missing_ok=True)
        time.sleep(0.5)

    monkeypatch.setattr(Console, "on_figures", take_it)
    with pytest.raises(heptrkx.TrainingError, match="this job no longer holds it"):
        heptrkx.train(None, small)
    assert not (tmp_path / "run/checkpoints").exists()


def test_one_maker_at_a_time_and_the_other_says_what_it_waits_for(tmp_path, quick, caplog):
    order = []

    def second():
        with making(tmp_path / "thing"):
            order.append("second")

    with making(tmp_path / "thing"):
        (thread := threading.Thread(target=second)).start()
        time.sleep(2)  # past the expiry, which the holder keeps putting off
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
    assert "waiting for another process, which is making" in caplog.text
