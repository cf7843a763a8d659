"""Node tasks and sampling, through whole runs."""

import dataclasses

import numpy as np
import pytest

import heptrkx
from heptrkx.loading.reader import SubgraphReader
from heptrkx.loading.scoring_cuts import cut_for_scoring
from heptrkx.loading.seeds import with_samples
from tests.support import losses, metrics, random_graph, selected

pytestmark = pytest.mark.cpu

NODE = {"model.task": "node"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_cora_with_sampling(real_data, tmp_path, name):
    cora = real_data / "citation/cora.npz"
    settings = {"data.train": cora, "model.name": name, "sampling.fanout": [10, 10]}
    summary = heptrkx.train(None, settings | NODE | {"output.dir": tmp_path})
    test = heptrkx.evaluate(tmp_path, cora)
    assert (summary["valid"]["nodes"], test["nodes"]) == (542, 542)
    assert test["accuracy"] >= 0.83
    assert test["loss"] != summary["valid"]["loss"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_a_convolution_classifies_real_track_edges(real_data, tmp_path, name):
    graphs = sorted((real_data / "trackml-1gev/valid").iterdir())
    settings = {"data.train": graphs[1:], "data.valid": graphs[0], "model.name": name}
    settings |= {"model.hidden": 16, "train.max_steps": 40, "train.validate_epochs": 99}
    assert heptrkx.train(None, settings | {"output.dir": tmp_path})["valid"]["auc"] > 0.9


@pytest.mark.parametrize(
    ("name", "task"),
    [("interaction", "edge"), ("heptrkx", "node"), ("gcn", "edge"), ("gat", "node")],
)
def test_unlimited_fanout_gives_the_whole_graphs_scores(small, events, monkeypatch, name, task):
    small |= {"model.name": name, "model.task": task, "sampling.batch_size": 150}
    run = heptrkx.train(None, small | {"sampling.fanout": [-1, -1]})["dir"]
    whole = dict(heptrkx.score_edges(run, events))

    def in_samples(loading, memory, dataset, graph_ids):
        table = cut_for_scoring(loading, memory, dataset, graph_ids)
        return with_samples(loading, table, np.ones(len(graph_ids), bool), apart=False)

    monkeypatch.setattr("heptrkx.inference.scorer.cut_for_scoring", in_samples)
    for event, scores in heptrkx.score_edges(run, events):
        np.testing.assert_allclose(scores, whole[event], atol=1e-5)
    event, scores = next(heptrkx.score_edges(run, events, overrides={"sampling.fanout": [1, 1]}))
    assert not np.allclose(scores, whole[event], atol=1e-5)


@pytest.mark.parametrize("task", ["edge", "node"])
def test_each_target_is_a_seed_once_an_epoch_in_new_company(small, task):
    small |= {"sampling.fanout": [2, 2], "sampling.batch_size": 64, "model.task": task}
    _, selection = selected(small)
    table = selection.subgraphs
    read, orders = SubgraphReader(selection.loading, table), []
    for epoch in (0, 1):
        samples = [read(at, epoch) for at in np.flatnonzero(table.graph_ids == 3)]
        seeds = [(i.edge_rows if task == "edge" else i.node_rows)[i.owned] for i in samples]
        assert max(map(len, seeds)) <= 64
        orders.append(np.concatenate(seeds).tolist())
        assert sorted(orders[-1]) == list(range(getattr(table.dataset, f"n_{task}s")[3]))
    assert orders[0] != orders[1]


def test_a_graph_too_large_to_score_whole_is_scored_on_samples(small, tmp_path, caplog):
    classes = {"label": np.arange(50_000) % 2, "split": np.minimum(np.arange(50_000) // 30, 3)}
    graph = random_graph(50_000, 50_000, coordinates=None, node_columns=classes)
    heptrkx.convert([graph], tmp_path / "large.h5")
    small |= NODE | {"data.train": tmp_path / "large.h5", "data.valid": None, "model.name": "sage"}
    small |= {"sampling.fanout": [2, 2], "runtime.memory_budget": "825MB"}
    small |= {"sampling.evaluation": "sampled", "runtime.engine": "fused", "runtime.device": "cpu"}
    summary = heptrkx.train(None, small)
    assert "scored on samples" in caplog.text
    assert summary["valid"]["nodes"] == 30
    assert all(0 < line["edges"] <= 30 * 6 for line in metrics(summary["dir"]) if "loss" in line)


def test_only_training_nodes_reach_the_loss(small, tmp_path):
    found = []
    for flip in (0, 1):
        split = np.arange(60) % 3
        labels = (np.arange(60) // 7 + flip * (split > 0)) % 2
        graph = random_graph(60, 100, node_columns={"label": labels, "split": split})
        heptrkx.convert([graph], tmp_path / f"{flip}.h5")
        own = {"data.train": tmp_path / f"{flip}.h5", "output.dir": tmp_path / f"{flip}"}
        found.append(heptrkx.train(None, small | NODE | own | {"data.valid": None}))
    assert losses(found[0]["dir"]) == losses(found[1]["dir"])
    assert found[0]["valid"]["accuracy"] == pytest.approx(1 - found[1]["valid"]["accuracy"])


def test_hits_below_a_pt_cut_are_classified_and_predicted(small, events, tmp_path):
    small |= NODE | {"data.pt_cut": 1.0, "model.name": "tests.user_models:NodeLinear"}
    run = heptrkx.train(None, small)["dir"]
    heptrkx.predict(run, events, tmp_path / "out")
    right = []
    for graph in heptrkx.read_graphs(events):
        pt = dict(zip(*(graph.particle_columns[k] for k in ("particle_id", "pt")), strict=True))
        low = [pt.get(particle, 0) < 1 for particle in graph.node_columns["particle_id"]]
        with np.load(tmp_path / f"out/{graph.name}.npz") as written:
            np.testing.assert_allclose(written["score"].sum(axis=1), 1, atol=1e-6)
            right.append(written["label"] == low)
    assert heptrkx.evaluate(run, events)["accuracy"] == pytest.approx(np.concatenate(right).mean())


def test_data_without_the_target_is_named(small, events, tmp_path):
    bare = dataclasses.replace(next(heptrkx.read_graphs(events)), node_columns={})
    heptrkx.convert([bare], tmp_path / "bare.h5")
    with pytest.raises(heptrkx.InputError, match="has no particle_id, which"):
        heptrkx.plan(None, 1, small | NODE | {"data.train": tmp_path / "bare.h5"})
