import dataclasses

import numpy as np
import pandas as pd
import pytest

import heptrkx
from tests.data import files
from tests.support import launch, small_run

pytestmark = pytest.mark.cpu


@pytest.fixture(scope="module")
def run(events, tmp_path_factory):
    settings = small_run(events, tmp_path_factory.mktemp("run")) | {"train.max_steps": 30}
    return heptrkx.train(None, settings)["dir"]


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
    ends = track_id[shuffled.senders], track_id[shuffled.receivers]
    joined = (ends[0] == ends[1]) & (ends[0] >= 0) & (score > 0.5)
    assert set(shuffled.senders[joined]) | set(shuffled.receivers[joined]) == set(
        np.flatnonzero(track_id >= 0)
    )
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


def test_a_submission_has_the_raw_hit_ids_and_tracks_that_cross_sectors(run, tmp_path):
    heptrkx.simulate(tmp_path / "raw", events=2, particles=60, raw=True)
    heptrkx.build_graphs(
        tmp_path / "raw", tmp_path / "g.h5", None, {"build.phi_sectors": 8}, workers=1
    )
    heptrkx.predict(run, tmp_path / "g.h5", tmp_path / "out", submission=tmp_path / "s.csv")
    rows = pd.read_csv(tmp_path / "s.csv").set_index(["event_id", "hit_id"]).track_id
    for number, path in enumerate(sorted((tmp_path / "raw").glob("*-hits.csv*"))):
        assert rows[number].index.tolist() == sorted(pd.read_csv(path).hit_id)
    sectors = []
    for graph in heptrkx.read_graphs(tmp_path / "g.h5"):
        with np.load(tmp_path / f"out/{graph.name}.npz") as written:
            submitted = rows[int(graph.name[5:14])][graph.node_columns["hit_id"]]
            np.testing.assert_array_equal(submitted, written["track_id"] + 1)
            sectors += [(graph.name[:14], track) for track in set(written["track_id"]) - {-1}]
    assert len(sectors) > len(set(sectors)) > 10
    assert heptrkx.evaluate(run, tmp_path / "g.h5")["tracks"]["events"] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"node_columns": {}}, "has no hit_id, which a submission needs"),
        ({"name": "nameless"}, "nameless has no number"),
        ({}, "s.csv: exists, and is not a submission"),
    ],
)
def test_a_submission_that_cannot_be_written_is_refused_first(
    run, events, tmp_path, change, message
):
    graph = dataclasses.replace(next(heptrkx.read_graphs(events)), **change)
    heptrkx.convert([graph], tmp_path / "g.h5")
    (tmp_path / "s.csv").write_text("hit_id,x,y,z\n")
    with pytest.raises(heptrkx.InputError, match=message):
        heptrkx.predict(run, tmp_path / "g.h5", tmp_path / "out", submission=tmp_path / "s.csv")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_two_ranks_write_what_one_does(run, events, tmp_path):
    heptrkx.predict(run, events, tmp_path / "one", submission=tmp_path / "one.csv")
    outputs = ["-o", tmp_path / "two", "--submission", tmp_path / "two.csv"]
    statuses, output = launch(
        "mpirun", ["-m", "heptrkx", "predict", run, "--data", events, *outputs]
    )
    assert statuses == [0], output
    assert (tmp_path / "two.csv").read_text() == (tmp_path / "one.csv").read_text()
    assert len(list((tmp_path / "two").iterdir())) == 7
