"""Ids in graph files are used only where they can mean what we take them to."""

import numpy as np
import pytest

import heptrkx
from heptrkx import InputError
from tests.support import small_run, suggested


@pytest.fixture(scope="module")
def run(real_data, tmp_path_factory):
    settings = small_run(real_data / "faults/clean", tmp_path_factory.mktemp("run") / "run")
    return heptrkx.train(None, settings)["dir"]


@pytest.fixture(scope="module")
def graph(real_data):
    """Of 20 particles, with four hits each."""
    return next(heptrkx.read_graphs(real_data / "faults/clean/event1.npz"))


@pytest.fixture
def saved(graph, tmp_path):
    """Writes the graph with the ids that a function makes of its particles' numbers, 0 to 19."""

    def save(change):
        numbers = np.unique(graph.node_columns["particle_id"], return_inverse=True)[1]
        ends = [graph.senders, graph.receivers]
        np.savez(
            tmp_path / "e", x=graph.nodes, edge_index=ends, y=graph.labels, pid=change(numbers)
        )
        return tmp_path / "e.npz"

    return save


SOUND = {
    "from 0": lambda n: n,
    "int8, wrapped round": lambda n: (n * 12).astype(np.int8),
    "uint64 with the top bit": lambda n: n.astype(np.uint64) + np.uint64(2**63),
    "neighbours past 2^53": lambda n: n + 2**60,
    "small floats": lambda n: n.astype(np.float32),
    "large floats that differ": lambda n: (n + 1) * 2.0**56,
}


@pytest.mark.parametrize("ids", SOUND)
def test_sound_ids_of_any_type_give_every_particle(run, saved, ids):
    tracks = heptrkx.evaluate(run, saved(SOUND[ids]))["tracks"]
    assert (tracks["particles"], tracks["ceiling"]["efficiency"]) == (20, 1)


UNSOUND = {
    "of other hits": (lambda n: np.roll(n, 1) + 20 * (np.arange(80) % 2), "join hits of two"),
    "one a hit": (lambda n: np.arange(80), "join hits of two"),
    "cut to too few bits": (lambda n: (n * 32).astype(np.uint8), "several separate tracks"),
    "all the same": (lambda n: 0 * n + 7, "several separate tracks"),
}


@pytest.mark.parametrize("ids", UNSOUND)
def test_ids_that_labels_or_positions_contradict_are_refused(run, saved, ids):
    change, cause = UNSOUND[ids]
    path = saved(change)
    with pytest.raises(InputError, match=f"^{path}: .*{cause}") as refusal:
        heptrkx.evaluate(run, path)
    found = heptrkx.evaluate(run, path, overrides=suggested(refusal.value))
    assert (found["edges"], found.get("tracks")) == (120, None)


def test_floats_that_have_collided_give_no_track_metrics(run, saved, caplog):
    assert not heptrkx.evaluate(run, saved(lambda n: np.float32(n + 2**26))).get("tracks")
    assert "different 64-bit ids collide" in caplog.text


def test_repeated_hit_ids_make_no_submission(run, real_data, tmp_path):
    with pytest.raises(InputError, match="event1 has 40 hit ids for 80 hits"):
        data = real_data / "faults/repeated-hit-ids"
        heptrkx.predict(run, data, tmp_path / "out", submission=tmp_path / "s.csv")
    assert not list(tmp_path.iterdir())


def test_sectors_that_each_count_their_hits_from_1_are_not_joined(run, real_data, caplog):
    found = heptrkx.evaluate(run, real_data / "faults/sectors-with-local-ids")
    assert found["tracks"]["particles"] == 40
    assert "cannot be joined by their hit ids" in caplog.text
