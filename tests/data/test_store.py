import dataclasses
import fcntl

import h5py
import numpy as np
import pytest

import heptrkx
from heptrkx.data.store.reader import Store
from tests.support import assert_same_graph, launch, random_graph

IDS = np.array([2**62 + 1, 2**62 + 2, -1, 0])


def test_a_round_trip_changes_no_value(tmp_path):
    def graph(n_edges, seed, **fields):
        features = np.random.default_rng(seed).normal(size=(n_edges, 2))
        return random_graph(4, n_edges, seed, edge_features=features, **fields)

    graphs = [
        graph(9, 0, labels=None),
        graph(30, 1, node_columns={"particle_id": IDS}, edge_columns={"weight": np.arange(30) / 7}),
        graph(0, 2, particle_columns={"pt": np.array([0.1, 2.5], np.float32)}),
        graph(5, 3, name="évènement"),
    ]
    heptrkx.convert(iter(graphs), tmp_path / "s.h5")
    for found, expected in zip(heptrkx.read_graphs(tmp_path / "s.h5"), graphs, strict=True):
        assert_same_graph(found, expected)
        assert found.name == expected.name


def test_edges_are_stored_by_receiver_with_an_index_of_both_ends(events):
    store = Store(events)
    graph, by_sender = store.read(3), store.rows("edges/by_sender", 3)
    assert (np.diff(graph.receivers) >= 0).all()
    for name, ends in (("incoming", graph.receivers), ("outgoing", graph.senders[by_sender])):
        starts, counts = store.rows(f"nodes/{name}", 3).T
        np.testing.assert_array_equal(np.repeat(np.arange(graph.n_nodes), counts), ends)
        np.testing.assert_array_equal(starts, np.searchsorted(ends, np.arange(graph.n_nodes)))


def test_ids_are_never_stored_as_floats(tmp_path):
    graphs = [random_graph(4, 5, node_columns={"id": ids}) for ids in (np.ones(4), IDS)]
    with pytest.raises(heptrkx.InputError, match="would change as float64"):
        heptrkx.convert(graphs, tmp_path / "s.h5")
    assert not list(tmp_path.iterdir())


def test_feature_counts_must_agree(tmp_path):
    wider = dataclasses.replace(random_graph(4, 5, 1), nodes=np.ones((4, 5)))
    with pytest.raises(heptrkx.InputError, match="node features differ: e1 has 5, but e0 has 3"):
        heptrkx.convert([random_graph(4, 5), wider], tmp_path / "s.h5")


def test_a_store_is_not_overwritten_unasked(events):
    before = events.read_bytes()
    with pytest.raises(heptrkx.InputError, match="--overwrite"):
        heptrkx.simulate(events, events=1)
    assert events.read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.attrs.modify("version", 3), "format 3 is newer"),
        (lambda file: file.attrs.pop("format"), "not a heptrkx store"),
        (lambda file: file.pop("edges/senders"), "edges/senders is missing"),
        (lambda file: file["nodes/features"].__setitem__(-1, np.nan), "event000000006: .*nan"),
        (lambda file: file["edges/senders"].__setitem__(0, 10**6), "points outside nodes"),
        (None, "damaged or truncated"),
    ],
)
def test_a_bad_store_is_refused_before_training(events, small, tmp_path, damage, message):
    path = tmp_path / "bad.h5"
    path.write_bytes(events.read_bytes()[: None if damage else 20_000])
    if damage:
        with h5py.File(path, "r+") as file:
            damage(file)
    with pytest.raises(heptrkx.InputError, match=f"bad.h5: .*{message}"):
        heptrkx.train(None, small | {"data.train": path})
    assert not (tmp_path / "run").exists()


def test_many_ranks_read_one_store_without_file_locks(tmp_path):
    """HDF5's own lock would fail here, as it does on file systems that have none."""
    heptrkx.convert([random_graph(4, 5)], tmp_path / "s.h5")
    code = f"import heptrkx; assert next(heptrkx.read_graphs('{tmp_path}/s.h5')).n_edges == 5"
    with (tmp_path / "s.h5").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        statuses, output = launch("mpirun", ["-c", code])
    assert statuses == [0], output
