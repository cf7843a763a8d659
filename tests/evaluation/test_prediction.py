import numpy as np
import pytest

import heptrkx
from heptrkx.evaluation.tracks import connected_components
from tests.data import files
from tests.support import small_run


@pytest.fixture(scope="module")
def run(events, tmp_path_factory):
    settings = small_run(events, tmp_path_factory.mktemp("run")) | {"train.max_steps": 30}
    return heptrkx.train(None, settings)["dir"]


def test_tracks_are_groups_of_three_or_more_hits():
    senders, receivers = np.array([[0, 5, 2, 6, 7], [5, 3, 4, 7, 8]])
    assert connected_components(9, senders, receivers).tolist() == [0, -1, -1, 0, -1, 0, 1, 1, 1]
    assert connected_components(0, senders[:0], receivers[:0]).tolist() == []


def test_a_file_without_labels_and_with_unused_features_in_its_own_order(run, events, tmp_path):
    graph = next(heptrkx.read_graphs(events))
    order = np.random.default_rng(0).permutation(graph.n_edges)
    shuffled = graph.take_edges(order)
    files.edge_index(shuffled, tmp_path / "bare.npz", y=None, edge_attr=np.ones((graph.n_edges, 4)))
    for _ in range(2):  # an earlier prediction may be replaced
        result = heptrkx.predict(run, tmp_path / "bare.npz", tmp_path / "out")
    with np.load(tmp_path / "out/bare.npz") as written:
        score, track_id = written["score"], written["track_id"]
    expected = dict(heptrkx.score_edges(run, events))[graph.name][order]
    np.testing.assert_allclose(score, expected, atol=1e-5)
    chosen = score > 0.5
    assert (track_id[shuffled.senders] == track_id[shuffled.receivers])[chosen].all()
    assert result["tracks"] == len(set(track_id) - {-1}) > 10
    with pytest.raises(heptrkx.InputError, match="no edge labels, the first being bare"):
        heptrkx.evaluate(run, tmp_path / "bare.npz")


def test_no_input_is_overwritten_and_no_event_lost(run, events, tmp_path):
    graph = next(heptrkx.read_graphs(events))
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        files.edge_index(graph, tmp_path / folder / "event.npz")
    with pytest.raises(heptrkx.InputError, match=r"event\.npz: exists, and is not a prediction"):
        heptrkx.predict(run, tmp_path / "a", tmp_path / "a")
    with pytest.raises(heptrkx.InputError, match="2 events are called event"):
        heptrkx.predict(run, [tmp_path / "a", tmp_path / "b"], tmp_path / "out")
