import dataclasses

import numpy as np
import pytest
from sklearn.metrics import log_loss, precision_score, recall_score, roc_auc_score

import heptrkx
from heptrkx.system.team import merged
from heptrkx.tasks import edge_metrics
from heptrkx.tasks.edge_metrics import EdgeTally
from tests.support import small_run


def tallied(logits, labels):
    ranks = [EdgeTally(), EdgeTally()]
    for at, rows in enumerate(np.array_split(np.arange(len(labels)), 7)):
        ranks[at % 2].add(logits[rows], labels[rows], 0.0, 1.0)
    return merged(ranks)


@pytest.mark.parametrize("decimals", [0, 8], ids=["ties", "distinct"])
def test_edge_metrics_equal_scikit_learns(decimals):
    rng = np.random.default_rng(0)
    labels = rng.random(5000) < 0.2
    logits = rng.normal(2 * labels - 1, 2).round(decimals).astype(np.float32)
    found = tallied(logits, labels).metrics()
    assert found["auc"] == pytest.approx(roc_auc_score(labels, logits), abs=1e-12)
    assert found["efficiency"] == recall_score(labels, logits > 0)
    assert found["purity"] == precision_score(labels, logits > 0)


def test_the_tally_stays_bounded_and_the_auc_close(monkeypatch):
    monkeypatch.setattr(edge_metrics, "_MOST_VALUES", 4096)
    rng = np.random.default_rng(0)
    labels = rng.random(200_000) < 0.2
    logits = rng.normal(2 * labels - 1, 2).astype(np.float32)
    tally = tallied(logits, labels)
    assert len(tally.histogram.table()[0]) <= 4096
    assert tally.metrics()["auc"] == pytest.approx(roc_auc_score(labels, logits), abs=1e-5)


@pytest.fixture(scope="module")
def run(events, tmp_path_factory):
    settings = small_run(events, tmp_path_factory.mktemp("run")) | {"train.max_steps": 30}
    return heptrkx.train(None, settings | {"data.max_edges": 450})["dir"]


def test_evaluation_covers_every_event_and_agrees_with_the_scores(run, events):
    scores = np.concatenate([score for _, score in heptrkx.score_edges(run, events)])
    labels = np.concatenate([graph.labels for graph in heptrkx.read_graphs(events)])
    found = heptrkx.evaluate(run, events)
    assert heptrkx.inspect(events, None, {"data.max_edges": 450})["dropped"] > 0
    assert (found["graphs"], found["edges"]) == (7, len(labels))
    assert found["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-6)
    assert found["loss"] == pytest.approx(log_loss(labels, scores), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: {"coordinates": heptrkx.Coordinates(r_scale=1)}, "coordinates .* are not those"),
        (lambda g: {"nodes": np.tile(g.nodes, 2)}, "has 6 node features"),
    ],
)
def test_data_unlike_the_training_data_is_refused(run, events, tmp_path, change, message):
    graph = next(heptrkx.read_graphs(events))
    heptrkx.convert([dataclasses.replace(graph, **change(graph))], tmp_path / "other.h5")
    with pytest.raises(heptrkx.InputError, match=message):
        heptrkx.evaluate(run, tmp_path / "other.h5")
