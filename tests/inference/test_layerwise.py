"""A graph that is scored layer by layer gets the scores of the whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import heptrkx
from heptrkx.inference import layered_graphs, layerwise
from heptrkx.large_graphs import neighbours
from heptrkx.system import scratch
from tests.data.ogb_files import power_law, write_ogb
from tests.support import launch

NODE = {"model.task": "node", "data.valid": None, "model.steps": 3}


def in_small_parts(monkeypatch):
    monkeypatch.setattr(layered_graphs, "are_too_large", lambda _, __, ids: ids % 2 == 0)
    monkeypatch.setattr(scratch, "_IN_MEMORY", 0)
    for name, value in {"_CHUNK_BYTES": 6000, "_MOST_ROOM": 12_000, "PIECE": 70}.items():
        monkeypatch.setattr(layerwise, name, value)
    monkeypatch.setattr(neighbours, "PIECE", 70)


@pytest.mark.parametrize(
    ("name", "engine", "data"),
    [
        ("gcn", "auto", "ogb"),
        ("sage", "tf", "store"),
        ("gat", "auto", "ogb"),
        pytest.param("gat", "xla", "hits", marks=pytest.mark.extended),
    ],
)
def test_scores_and_metrics_are_those_of_the_whole(
    small, tmp_path, monkeypatch, caplog, name, engine, data
):
    graph = power_law(400, 500)  # with hubs, loops, repeated edges and lone nodes
    if data == "ogb":
        small["data.train"] = write_ogb(tmp_path / "graph", graph)
    elif data == "store":
        heptrkx.convert([graph], path := tmp_path / "graph.h5")
        small["data.train"] = path
    run = heptrkx.train(None, small | NODE | {"model.name": name, "runtime.engine": engine})["dir"]

    def results():
        return heptrkx.evaluate(run, small["data.train"]), dict(
            heptrkx.score_edges(run, small["data.train"])
        )

    whole, whole_scores = results()
    in_small_parts(monkeypatch)
    found, scores = results()
    assert "scored layer by layer" in caplog.text
    for key in ("nodes", "loss", "accuracy"):
        assert found[key] == pytest.approx(whole[key], rel=1e-5)
    if data != "hits":
        labels, split = (graph.node_columns[column] for column in ("label", "split"))
        assert found["nodes"] == ((labels >= 0) & (split == 2)).sum()
    assert list(scores) == list(whole_scores)
    for event, expected in whole_scores.items():
        np.testing.assert_allclose(scores[event], expected, atol=1e-5)


def test_too_little_disk_is_an_error(small, tmp_path, monkeypatch):
    heptrkx.convert([power_law(50_000, 50_000)], tmp_path / "graph.h5")
    small |= NODE | {"data.train": tmp_path / "graph.h5", "model.name": "sage"}
    small |= {"sampling.fanout": [2, 2, 2], "runtime.memory_budget": "822MB"}
    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(heptrkx.InputError, match=r"TMPDIR names another.*evaluation=sampled"):
        heptrkx.train(None, small | {"runtime.engine": "fused"})


SLOWLY = """
import json, sys, time, heptrkx
from heptrkx.large_graphs.neighbours import Neighbours
degrees = Neighbours.degrees
Neighbours.degrees = lambda *given: time.sleep(2.5) or degrees(*given)  # once in each layer
heptrkx.train(None, json.loads(sys.argv[1]))
"""


@pytest.mark.extended
def test_a_rank_that_works_long_alone_has_not_stalled(small, tmp_path):
    heptrkx.convert([power_law(50_000, 50_000)], tmp_path / "graph.h5")
    small |= NODE | {"data.train": str(tmp_path / "graph.h5"), "model.name": "sage"}
    small |= {"sampling.fanout": [2, 2, 2], "runtime.memory_budget": "822MB"}
    small |= {"runtime.engine": "fused", "runtime.device": "cpu"}
    alone = heptrkx.train(None, small | {"output.dir": tmp_path / "alone"})
    small |= {"distributed.stall_timeout": 5, "distributed.mode": "horovod"}
    statuses, output = launch("horovod", ["-c", SLOWLY, json.dumps(small)])
    assert statuses == [0], output
    found = json.loads(Path(small["output.dir"], "summary.json").read_text())
    assert found["time"]["validation"] > 5
    assert found["valid"]["loss"] == pytest.approx(alone["valid"]["loss"], rel=1e-4)
