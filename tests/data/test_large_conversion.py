"""One graph, converted in bounded memory."""

import shutil
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heptrkx
from heptrkx.large_graphs import disk_sort, store_writer, table_blocks
from tests.data.ogb_files import power_law, write_ogb
from tests.support import ROOT, losses


def arrays_of(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {x: file[x][:].tolist() for x in names if isinstance(file[x], h5py.Dataset)}


@given(st.integers(0, 999), st.integers(1, 300), st.integers(0, 900), st.integers(3, 200))
@settings(max_examples=25)
def test_the_store_is_the_one_that_memory_gives(tmp_path_factory, seed, nodes, edges, capacity):
    """With hubs that outgrow the sort's memory, and bins of several nodes."""
    folder = tmp_path_factory.mktemp("large")
    graph = power_law(nodes, edges, seed, edge_features=seed % 3 if edges else 0)
    write_ogb(folder / "graph", graph, binary=seed % 2)
    heptrkx.convert([graph], folder / "whole.h5")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store_writer, "_capacity", lambda *_: capacity)
        patch.setattr(disk_sort, "_BIN_BITS", 3)
        patch.setattr(table_blocks, "_BLOCK_BYTES", 500)
        heptrkx.convert(folder / "graph", folder / "streamed.h5")
    found, expected = arrays_of(folder / "streamed.h5"), arrays_of(folder / "whole.h5")
    by_sender = np.take(expected["edges/receivers"], np.array(expected["edges/by_sender"], int))
    assert found.pop("edges/receivers_by_sender") == by_sender.tolist()
    assert found == expected


def test_rows_in_64_bits_and_features_in_16_train_as_the_rounded_graph(
    tmp_path, small, monkeypatch
):
    graph = power_law(300, 900)  # whose features are exact in float16
    heptrkx.convert([graph], tmp_path / "plain.h5")
    monkeypatch.setattr(store_writer, "_INT32_EDGES", 100)
    heptrkx.convert(write_ogb(tmp_path / "graph", graph), tmp_path / "wide.h5", float16=True)
    with h5py.File(tmp_path / "wide.h5") as file:
        kinds = [
            file[name].dtype for name in ("nodes/features", "nodes/incoming", "edges/by_sender")
        ]
        assert (kinds, file.attrs["version"]) == ([np.float16, np.int64, np.int64], 2)
    small |= {"model.task": "node", "data.valid": None, "sampling.fanout": [3, 3]}
    for model in ("gcn", "interaction"):
        runs = [
            heptrkx.train(
                None, small | {"data.train": x, "output.dir": f"{x}.{model}", "model.name": model}
            )
            for x in (tmp_path / "plain.h5", tmp_path / "wide.h5")
        ]
        assert losses(runs[0]["dir"]) == losses(runs[1]["dir"])
        assert runs[0]["valid"] == runs[1]["valid"]


KILLED = """
import os, signal, sys, heptrkx
from heptrkx.data.store import regions
from heptrkx.large_graphs import store_writer
store_writer._capacity = lambda *_: 100
write, left = regions.Region.write, [int(sys.argv[3])]
def dying(*arguments):
    left[0] -= 1
    return write(*arguments) if left[0] else os.kill(os.getpid(), signal.SIGKILL)
regions.Region.write = dying
heptrkx.convert(*sys.argv[1:3])
"""


@pytest.mark.parametrize(("writes", "done"), [(4, 1), (60, 2), (500, 3)])
def test_a_killed_conversion_resumes(tmp_path, caplog, writes, done):
    folder, store = write_ogb(tmp_path / "graph", power_law(300, 900)), tmp_path / "store.h5"
    job = subprocess.run([sys.executable, "-c", KILLED, folder, store, str(writes)], cwd=ROOT)
    assert job.returncode == -signal.SIGKILL and not store.exists()
    heptrkx.convert(folder, store)
    assert f"resuming: {done} of 5 steps" in caplog.text
    heptrkx.convert(folder, tmp_path / "straight.h5")
    assert arrays_of(store) == arrays_of(tmp_path / "straight.h5")
    assert sorted(x.name for x in tmp_path.iterdir()) == ["graph", "store.h5", "straight.h5"]


def test_resuming_needs_room_for_the_rest_and_loses_no_step(tmp_path, monkeypatch, caplog):
    folder, store = write_ogb(tmp_path / "graph", power_law(9000, 30000)), tmp_path / "store.h5"
    subprocess.run([sys.executable, "-c", KILLED, folder, store, "4"], cwd=ROOT)
    heptrkx.convert(folder, tmp_path / "straight.h5")
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(heptrkx.InputError, match=r"store.h5: .* the remaining steps need"):
        heptrkx.convert(folder, store)
    caplog.clear()
    only_the_store = (tmp_path / "straight.h5").stat().st_size  # too little to start afresh
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=only_the_store))
    heptrkx.convert(folder, store)
    assert "resuming: 1 of 5 steps" in caplog.text
    assert arrays_of(store) == arrays_of(tmp_path / "straight.h5")


def test_too_little_disk_or_memory_is_refused_at_once(tmp_path, monkeypatch):
    folder, store = write_ogb(tmp_path / "graph", power_law(30, 90)), tmp_path / "store.h5"
    with pytest.raises(heptrkx.InputError, match=r"needs a memory budget of 3\d\dMB"):
        heptrkx.convert(folder, store, memory_budget="100MB")
    with pytest.raises(heptrkx.InputError, match="a size such as 4GB"):
        heptrkx.convert(folder, store, memory_budget="plenty")
    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(heptrkx.InputError, match=r"GB free, but converting needs .* --float16"):
        heptrkx.convert(folder, store)
    assert [path.name for path in tmp_path.iterdir()] == ["graph"]


def test_a_file_that_is_read_whole_is_held_against_the_budget(events, tmp_path):
    with pytest.raises(heptrkx.InputError, match="is read whole, which needs"):
        heptrkx.convert(events, tmp_path / "store.h5", memory_budget="200MB")
    assert heptrkx.convert(events, tmp_path / "store.h5", memory_budget="1GB")["graphs"] == 7


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("raw/triplet-type-list.csv", "a,b,c", "a heterogeneous graph"),
        ("raw/graph-label.csv", "1", r"a graph-property data set \(ogbg\)"),
        ("raw/num-node-list.csv", "20\n10", "one graph is needed"),
        ("raw/num-edge-list.csv", "200000000000", "past the limits for one graph"),
        ("raw/node-feat.csv", None, "without node features"),
        ("raw/node-feat.csv", "1e6,1,1,1\n" * 30, "float16"),
        ("raw/edge.csv", "0,1\n" * 89 + "0,30\n", "row 89 holds 30"),
        ("raw/edge.csv", "0,1\n" * 89 + "0,1,2\n", "line 90 has more cells"),
    ],
)
def test_what_is_not_served_is_refused_by_name(tmp_path, name, text, message):
    folder = write_ogb(tmp_path / "graph", power_law(30, 90))
    (folder / name).unlink() if text is None else (folder / name).write_text(text)
    with pytest.raises(heptrkx.InputError, match=message):
        heptrkx.convert(folder, tmp_path / "store.h5", float16=True)
    assert [path.name for path in tmp_path.iterdir()] == ["graph"]


@pytest.mark.parametrize("separator", [";", "\t"])
def test_another_separator_gives_the_same_store(tmp_path, separator):
    folder = write_ogb(tmp_path / "graph", power_law(30, 90))
    heptrkx.convert(folder, tmp_path / "commas.h5")
    for path in folder.glob("raw/*.csv"):
        path.write_text(path.read_text().replace(",", separator).replace("\n", "\r\n") + "\n")
    heptrkx.convert(folder, tmp_path / "other.h5")
    assert arrays_of(tmp_path / "other.h5") == arrays_of(tmp_path / "commas.h5")


def test_a_set_for_link_prediction_is_refused_by_name(tmp_path):
    folder = write_ogb(tmp_path / "graph", power_law(30, 90))
    (folder / "raw/node-label.csv").rename(folder / "split/time/train.pt")
    with pytest.raises(heptrkx.InputError, match=r"link-property data set \(ogbl\)"):
        heptrkx.inspect(folder)
