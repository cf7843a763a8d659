"""acorn's files, as real PyTorch Geometric wrote them: once for the fixtures, and now."""

import subprocess
import sys

import numpy as np
import pytest

import heptrkx
from tests.data import acorn_files as written
from tests.support import ROOT, small_run


@pytest.fixture(scope="module", params=["kept", pytest.param("fresh", marks=pytest.mark.extended)])
def folder(request, tmp_path_factory):
    if request.param == "kept":
        return ROOT / "tests/fixtures/acorn"
    fresh = tmp_path_factory.mktemp("acorn")
    subprocess.run([sys.executable, written.__file__, fresh], check=True)
    return fresh


def assert_is_the_event(graph, shift=0):
    expected = [written.R, written.PHI, np.add(written.Z, shift)]
    np.testing.assert_allclose(graph.coordinates.of(graph.nodes), expected, 1e-6)
    assert [graph.senders.tolist(), graph.receivers.tolist()] == written.EDGES
    # 0 masks an edge, and a negative weight makes a true one count as a fake.
    assert graph.edge_columns["weight"].tolist() == [3, 3, 0, 2, 1, 1]
    assert graph.labels.tolist() == [True, True, True, False, False, False]
    assert {name: column.tolist() for name, column in graph.node_columns.items()} == {
        "particle_id": [*np.repeat(written.PARTICLES, 3), -1],
        "hit_id": list(range(11, 18)),
        "pt": [1.5, 1.5, 1.5, 2.5, 2.5, 2.5, 0],
    }


@pytest.mark.parametrize("name", ["old.pyg", "new.pyg", "gzipped.pyg.gz"])
def test_each_layout_gives_the_same_event(folder, name):
    (graph,) = heptrkx.read_graphs(folder / name)
    assert_is_the_event(graph)


def test_a_batch_of_two_is_two_graphs(folder):
    first, second = heptrkx.read_graphs(folder / "two.pyg")
    assert_is_the_event(first)
    assert_is_the_event(second, shift=1)


def test_each_message_comes_once_with_a_count(folder, caplog):
    for _ in range(2):  # the second time from the cache
        caplog.clear()
        assert heptrkx.inspect(folder)["graphs"] == 5
        told = [text for text in caplog.messages if "taken as MeV" in text]
        assert sorted(text.partition(":")[0] for text in told) == ["2 of 4 files"] * 2


def test_the_user_can_overrule_the_units_and_switch_off_any_array(folder):
    (graph,) = heptrkx.read_graphs(folder / "new.pyg", None, {"data.units.momentum": "GeV"})
    assert graph.node_columns["pt"][0] == 1500
    roles = ("edge_weight", "particle_id", "hit_id", "pt", "labels")
    off = {f"data.attributes.{role}": False for role in roles}
    (graph,) = heptrkx.read_graphs(folder / "new.pyg", None, off)
    assert (graph.labels, graph.edge_columns, graph.node_columns) == (None, {}, {})


def test_a_folder_of_them_trains(folder, tmp_path):
    assert heptrkx.train(None, small_run(folder, tmp_path / "run"))["valid"]["graphs"] == 5
