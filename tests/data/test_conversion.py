import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import heptrkx
from heptrkx.data import opening
from tests.data import files
from tests.support import ROOT, assert_same_graph, command, launch, random_graph

GRAPHS = [random_graph(6, 9, seed, edge_features=np.full((9, 2), seed)) for seed in range(6)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for graph in GRAPHS:
        files.edge_index(graph, tmp_path / "in" / f"{graph.name}.npz")
    return tmp_path / "in"


def assert_holds(path, graphs):
    for found, expected in zip(heptrkx.read_graphs(path), graphs, strict=True):
        assert_same_graph(found, expected)


IN_WORKERS = """
import os, sys, heptrkx, heptrkx.data.ingest
heptrkx.data.ingest._WORTH_WORKERS = 0
os.register_at_fork(after_in_parent=lambda: print("forked"))
heptrkx.convert(*sys.argv[1:], workers=3)
"""


def test_workers_keep_the_order(folder, tmp_path):
    statuses, output = launch(None, ["-c", IN_WORKERS, folder / "*.npz", tmp_path / "s.h5"])
    assert (statuses, output.count("forked")) == ([0], 3), output
    assert_holds(tmp_path / "s.h5", GRAPHS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "s.h5"]


def test_ranks_share_the_files_through_mpi(folder, tmp_path):
    arguments = [
        "-m",
        "heptrkx",
        "convert",
        folder,
        "-o",
        tmp_path / "s.h5",
        "--json",
        "-v",
        "ERROR",
    ]
    (folder / "e1.npz").rename(tmp_path / "aside")
    (folder / "e1.npz").write_text("broken")
    statuses, output = launch("mpirun", arguments)
    assert statuses == [2]
    assert output.count("e1.npz: is not an npz") == 1
    assert "on rank 1" in output
    (tmp_path / "aside").replace(folder / "e1.npz")
    statuses, output = launch("mpirun", arguments)
    assert (statuses, json.loads(output)["graphs"]) == ([0], 6)
    assert_holds(tmp_path / "s.h5", GRAPHS)


def test_an_interrupted_job_reads_only_what_is_left_or_has_changed(folder, tmp_path, monkeypatch):
    read, real = [], opening.read_file

    def interrupted(path, settings):
        read.append(path.stem)
        if read == ["e0", "e1", "e2", "e3"]:
            raise KeyboardInterrupt
        return real(path, settings)

    monkeypatch.setattr(opening, "read_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        heptrkx.convert(folder, tmp_path / "s.h5")
    assert not (tmp_path / "s.h5").exists()
    files.edge_index(GRAPHS[5], folder / "e0.npz")
    heptrkx.convert(folder, tmp_path / "s.h5")
    assert read[4:] == ["e0", "e3", "e4", "e5"]
    assert_holds(tmp_path / "s.h5", [GRAPHS[5], *GRAPHS[1:]])


def test_skip_bad_goes_on_and_lists_what_it_skipped(folder, tmp_path, capsys):
    (folder / "e1.npz").write_bytes((folder / "e1.npz").read_bytes()[:300])
    files.edge_index(GRAPHS[0], folder / "e0.npz", edge_attr=np.ones((9, 5)))
    arguments = "convert", folder, "-o", tmp_path / "s.h5", "--json"
    status, out, err = command(capsys, *arguments)
    assert (status, out) == (2, "")
    assert "e1.npz: the file is damaged or truncated" in err
    status, out, err = command(capsys, *arguments, "--skip-bad")
    second, first = json.loads(out)["skipped"]
    assert "e1.npz" in first
    assert "e0.npz: edge features differ: e0 has 5, but e2 has 2" in second
    assert err.count("warning: skipped") == 2
    assert_holds(tmp_path / "s.h5", [GRAPHS[at] for at in (2, 3, 4, 5)])


def test_any_iterable_of_graphs_becomes_a_store(tmp_path):
    from benchmarks.stock_model import graphs_tuple

    as_tuple = graphs_tuple(GRAPHS[2]).replace(edges=GRAPHS[2].edge_features)
    heptrkx.convert(
        (each for each in (GRAPHS[0], files.data_dict(GRAPHS[1]), as_tuple)), tmp_path / "s.h5"
    )
    found = list(heptrkx.read_graphs(tmp_path / "s.h5"))
    assert_same_graph(found[1], GRAPHS[1])
    np.testing.assert_array_equal(found[2].senders, GRAPHS[2].senders)
    assert found[2].labels is None
    with pytest.raises(heptrkx.InputError, match="graph 1: is a int"):
        heptrkx.convert([GRAPHS[0], 5], tmp_path / "t.h5")


def test_the_cache_follows_a_changed_file(folder):
    assert heptrkx.inspect(folder)["edges"] == 54
    files.edge_index(GRAPHS[0].take_edges(np.arange(3)), folder / "e0.npz")
    assert heptrkx.inspect(folder)["edges"] == 48


def test_a_corrected_reader_converts_again(folder, tmp_path):
    shutil.copytree(ROOT / "heptrkx", tmp_path / "heptrkx")
    reader = tmp_path / "heptrkx/data/formats/fields.py"

    def largest_feature():
        line = [sys.executable, "-m", "heptrkx", "inspect", folder, "--json"]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, check=True)
        return json.loads(done.stdout)["edge_features"][0]["max"], b"cached" in done.stderr

    assert largest_feature() == (5, True)
    assert largest_feature() == (5, False)
    reader.write_text(reader.read_text() + "\n_edge_features = lambda *_: np.full((9, 2), 7)\n")
    assert largest_feature() == (7, True)


def test_events_that_are_there_twice_draw_a_warning(folder, caplog):
    heptrkx.convert(folder, folder / "all.h5")
    assert heptrkx.inspect(folder)["graphs"] == 12
    assert "6 events, such as e0, are there twice" in caplog.text


def test_inspect(tmp_path):
    graphs = [random_graph(10, edges, edges) for edges in (10, 20, 30, 140)]
    heptrkx.convert(graphs, tmp_path / "s.h5")
    found = heptrkx.inspect(tmp_path / "s.h5", None, {"data.max_edges": 30})
    sizes = found["edges_per_graph"]
    assert (sizes["min"], sizes["median"], sizes["max"]) == (10, 25, 140)
    for each in sizes["histogram"]:
        assert each["graphs"] == sum(each["from"] <= g.n_edges <= each["to"] for g in graphs)
    assert (found["dropped"], found["dropped_edge_share"]) == (1, 0.7)
    assert found["true_fraction"] == sum(g.labels.sum() for g in graphs) / 200
    assert found["node_features"][1]["max"] == max(g.nodes[:, 1].max() for g in graphs)
