"""`heptrkx.load`: the same results for data in memory as for files."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from graph_nets import utils_np, utils_tf

import heptrkx
from tests.support import random_graph, small_run

pytestmark = pytest.mark.cpu


@pytest.fixture(scope="module")
def run(events, tmp_path_factory):
    return heptrkx.train(None, small_run(events, tmp_path_factory.mktemp("run")))["dir"]


def test_any_form_of_a_graph_is_scored_in_its_own_edge_order(run, events):
    model, graph = heptrkx.load(run), next(heptrkx.read_graphs(events))
    order = np.random.default_rng(0).permutation(graph.n_edges)
    expected, graph = next(heptrkx.score_edges(run, events))[1][order], graph.take_edges(order)
    arrays = {"nodes": graph.nodes, "senders": graph.senders, "receivers": graph.receivers}
    with_edges = arrays | {"edges": np.zeros((graph.n_edges, 1), "f"), "globals": np.zeros(1, "f")}
    in_mm = heptrkx.Cartesian().features(*graph.coordinates.of(graph.nodes))
    for given in (
        graph,
        arrays,
        utils_np.data_dicts_to_graphs_tuple([with_edges]),
        utils_tf.data_dicts_to_graphs_tuple([with_edges]),
        dataclasses.replace(graph, nodes=in_mm, coordinates=heptrkx.Cartesian(), labels=None),
    ):
        np.testing.assert_allclose(model.score(given), expected, atol=1e-4)
    assert model.score(random_graph(3, 0)).shape == (0,)
    with pytest.raises(heptrkx.InputError, match="has 2 node features, but the training graphs"):
        model.score(arrays | {"nodes": graph.nodes[:, :2]})
    with pytest.raises(heptrkx.InputError, match="one by one"):
        model.score(utils_np.data_dicts_to_graphs_tuple([with_edges] * 2))


@pytest.mark.extended
def test_a_pyg_data(run, events):
    import torch
    from torch_geometric.data import Data

    graph = next(heptrkx.read_graphs(events))
    ends = torch.tensor(np.stack([graph.senders, graph.receivers])).long()
    found = heptrkx.load(run).score(Data(x=torch.tensor(graph.nodes), edge_index=ends))
    np.testing.assert_allclose(found, next(heptrkx.score_edges(run, events))[1], atol=1e-6)


def test_a_node_task_over_the_budget_is_scored_in_pieces_to_the_same_end(small, tmp_path, caplog):
    run = heptrkx.train(None, small | {"model.task": "node", "model.name": "gcn"})["dir"]
    heptrkx.simulate(tmp_path / "large.h5", events=1, particles=1500, spread=0)
    (graph,), ((_, expected),) = (
        list(each)
        for each in (
            heptrkx.read_graphs(tmp_path / "large.h5"),
            heptrkx.score_edges(run, tmp_path / "large.h5"),
        )
    )
    tight = {"runtime.memory_budget": "872MB", "runtime.engine": "tf"}
    found = heptrkx.load(run, overrides=tight).score(graph)
    assert "scored in sectors" in caplog.text and found.shape == (graph.n_nodes, 2)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.slow
def test_a_dataframe_of_real_hits_gives_the_tracks_of_its_file(real_data, tmp_path):
    folder, model = real_data / "raw/full-event", heptrkx.load("pretrained:trackml-pixel")
    heptrkx.reconstruct("pretrained:trackml-pixel", folder, tmp_path / "tracks.csv")
    expected = pd.read_csv(tmp_path / "tracks.csv").set_index("hit_id").track_id
    hits, cells = (pd.read_csv(next(folder.glob(f"*-{x}.csv*"))) for x in ("hits", "cells"))
    hits = hits.sample(frac=1, random_state=0).rename(columns=str.upper)
    found = model.reconstruct(hits, cells)
    pairs = set(zip(found.tolist(), expected[hits.HIT_ID], strict=True))
    assert len(pairs) == len(set(found)) == expected.nunique() > 1000 and (0, 0) in pairs
    assert model.reconstruct(hits[:0]).shape == (0,)
    for wrong, message in (
        (hits.drop(columns="Z"), "hits: has no column z"),
        (hits.assign(event_id=hits.index % 2), "one event at a time"),
        (hits.assign(X=hits.X.astype(str)), "not numbers"),
        (hits.assign(**{x: hits[x] / 1000 for x in "XYZ"}), "units look like m"),
        (hits.to_numpy(), "not a DataFrame"),
    ):
        with pytest.raises(heptrkx.InputError, match=message):
            model.reconstruct(wrong)


def test_a_run_from_raw_hits_by_cuts(raw_events, tmp_path):
    run = heptrkx.train(None, small_run(raw_events, tmp_path / "run") | {"train.max_steps": 30})
    file = min(raw_events.glob("*-hits.csv*"))
    heptrkx.reconstruct(run["dir"], file, tmp_path / "tracks.csv")
    expected = pd.read_csv(tmp_path / "tracks.csv").track_id
    assert expected.any()
    np.testing.assert_array_equal(heptrkx.load(run["dir"]).reconstruct(pd.read_csv(file)), expected)
