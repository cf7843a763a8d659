"""Merging what the ranks have measured takes the same memory for any number of them."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest

import heptrkx
from heptrkx.system import team
from heptrkx.system.team import merged
from heptrkx.tasks import edge_metrics
from heptrkx.tasks.edge_metrics import EdgeTally
from tests.support import launch


def tally(rank):
    rng, found = np.random.default_rng(rank), EdgeTally()
    labels = rng.random(20_000) < 0.2
    found.add(rng.normal(2 * labels - 1, 2), labels, 1.0, 1.0)
    return found


class FirstOfMany(team.Team):
    """Rank 0, with the others played from here: each says what `in_turns` would have it say."""

    def __init__(self, size):
        self.size, self._offered = size, 0
        self._bytes = len(pickle.dumps(tally(0)))

    def allgather(self, value):
        if isinstance(value, int):
            return [self._bytes] * self.size
        turns = np.arange(1, self.size + 1) * self._bytes // team._TURN_BYTES
        now = turns == turns[self._offered]
        assert bool(value) == now[0]
        self._offered += now.sum()
        return [[tally(rank)] if now[rank] else [] for rank in range(self.size)]


def test_memory_is_flat_in_the_ranks_and_the_result_whole(monkeypatch):
    monkeypatch.setattr(team, "_TURN_BYTES", 500_000)
    monkeypatch.setattr(edge_metrics, "_MOST_VALUES", 1 << 15)
    peaks = []
    for ranks in (16, 256):
        tracemalloc.start()
        found = merged(FirstOfMany(ranks).in_turns(tally(0))).metrics()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found == merged(map(tally, range(ranks))).metrics()
        assert found["edges"] == 20_000 * ranks
    assert peaks[1] < 1.2 * peaks[0]


def test_memory_is_flat_in_the_number_of_small_events(monkeypatch):
    monkeypatch.setattr(edge_metrics, "_MOST_VALUES", 1 << 12)
    rng, peaks = np.random.default_rng(0), []
    for events in (400, 4000):
        tracemalloc.start()
        found = EdgeTally()
        for _ in range(events):
            found.add(rng.normal(size=30), rng.random(30) < 0.5, 1.0, 1.0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


IN_TURNS = """
import heptrkx, json, sys
from heptrkx.distributed.horovod_backend import HorovodBackend
from heptrkx.system import team
team._TURN_BYTES, gather, most = 1000, HorovodBackend.allgather, [0]
def counting(self, value):
    found = gather(self, value)
    most[0] = max(most[0], repr(found).count("Tally object"))
    return found
HorovodBackend.allgather = counting
valid = heptrkx.train(None, json.loads(sys.argv[1]))["valid"]
print(f"at most {most[0]}; edges {valid['edges']}; particles {valid['tracks']['particles']}")
"""


@pytest.mark.slow
def test_real_ranks_take_turns_when_they_validate(small, events):
    statuses, output = launch("mpirun", ["-c", IN_TURNS, json.dumps(small)])
    assert statuses == [0], output
    alone = heptrkx.evaluate(small["output.dir"], events)
    expected = f"at most 1; edges {alone['edges']}; particles {alone['tracks']['particles']}"
    assert output.count(expected) == 2, output
