import threading

import numpy as np
import pytest

import heptrkx
from heptrkx.inference import overlap, scorer
from heptrkx.inference.trained_run import TrainedRun
from heptrkx.planning.subgraphs import Subgraphs
from heptrkx.specs.memory import SCORING
from tests.support import small_run

pytestmark = pytest.mark.cpu


@pytest.fixture(scope="module")
def run(events, tmp_path_factory):
    return heptrkx.train(None, small_run(events, tmp_path_factory.mktemp("run")))["dir"]


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    """An earlier test may have fixed TensorFlow's own count."""
    monkeypatch.setattr(overlap, "_threads", lambda: 2)


def test_two_calls_run_together_and_results_keep_their_order():
    both = threading.Barrier(2, timeout=30)

    def square(number):
        if number:
            both.wait()
        return number**2

    assert list(overlap.two_at_a_time(square, iter(range(7)))) == [0, 1, 4, 9, 16, 25, 36]


def test_an_error_comes_after_the_results_before_it():
    results = overlap.two_at_a_time(lambda number: 6 // (3 - number), iter(range(7)))
    assert [next(results) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_scores_have_the_bits_of_one_graph_at_a_time(run, events, monkeypatch):
    calls = []
    monkeypatch.setattr(
        scorer, "two_at_a_time", lambda *given: calls.append(1) or overlap.two_at_a_time(*given)
    )
    together = list(heptrkx.score_edges(run, events))
    monkeypatch.setattr(scorer, "can_overlap", lambda *_: False)
    np.testing.assert_equal(together, list(heptrkx.score_edges(run, events)))
    assert len(calls) == 1


def test_a_second_graph_needs_room(run, events):
    trained = TrainedRun(run, "latest", ())
    with trained.scoring(events, None) as scores:
        dataset, runtime = scores.dataset, trained.runtime
        table = Subgraphs.of(dataset, np.arange(len(dataset)), {}, halo=0)
        footprint = runtime.memory.footprint
        one = footprint.peak(dataset.n_nodes, dataset.n_edges, SCORING).max()
        two = 2 * one - footprint.fixed(SCORING)
        assert overlap.can_overlap(runtime, table, two)
        assert not overlap.can_overlap(runtime, table, two - 1)
