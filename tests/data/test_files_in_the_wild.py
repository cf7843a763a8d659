"""Graph files as other programs really leave them."""

import pickle
import shutil
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import heptrkx
from heptrkx import InputError
from heptrkx.data.formats import pickles
from heptrkx.planning.graph_filter import hold_out
from tests.data.ogb_files import power_law, write_ogb
from tests.support import assert_same_graph, small_run


def test_an_in_memory_dataset_and_an_edge_index(faults):
    graphs = list(heptrkx.read_graphs(faults / "pyg-inmemory-dataset"))
    assert [sum(x.n_nodes for x in graphs), sum(x.n_edges for x in graphs)] == [72, 108]
    assert [x.senders.min() for x in graphs] == [0, 0, 0] and len(graphs) == 3
    (graph,) = heptrkx.read_graphs(faults / "pyg-edgeindex")
    assert (graph.n_nodes, graph.n_edges) == (20, 30)


@pytest.mark.extended
def test_what_pyg_itself_saves(tmp_path):
    import torch
    from torch_geometric import EdgeIndex
    from torch_geometric.data import Batch, Data, InMemoryDataset

    def data(at, kind=lambda ends: ends):
        ends = torch.tensor([[0, 1], [1, 2 + at % 3]])
        return Data(x=torch.full((3 + at % 3, 2), 1.0 * at), edge_index=kind(ends), y=torch.ones(2))

    graphs = [data(at) for at in range(1000)]
    torch.save(graphs, tmp_path / "list.pt")
    InMemoryDataset.save(graphs[:5], str(tmp_path / "saved.pt"))
    InMemoryDataset.save(graphs[:1], str(tmp_path / "one.pt"))
    torch.save(InMemoryDataset.collate(graphs[:5]), tmp_path / "collated.pt")
    torch.save(
        [data(at, lambda x: EdgeIndex(x, sort_order="row")) for at in range(5)],
        tmp_path / "index.pt",
    )
    batch = Batch.from_data_list(graphs[:5])  # as PyG 2.4 makes it
    batch._slice_dict, batch._inc_dict = (
        defaultdict(dict, x) for x in (batch._slice_dict, batch._inc_dict)
    )
    torch.save(batch, tmp_path / "batch.pt")
    expected = list(heptrkx.read_graphs(tmp_path / "list.pt"))
    assert [x.nodes[0, 0] for x in expected] == list(range(1000))
    for name, count in (("saved", 5), ("one", 1), ("collated", 5), ("index", 5), ("batch", 5)):
        found = heptrkx.read_graphs(tmp_path / f"{name}.pt")
        for one, other in zip(found, expected[:count], strict=True):
            assert_same_graph(one, other)


def test_a_long_pickle_is_read_and_a_deep_one_refused():
    long = [{"x": (at, (1, 2))} for at in range(50_000)]
    assert pickles.load(pickle.dumps(long, protocol=2)) == long
    for link in (b"\x85", b"\x85q\x000h\x00"):  # a tuple of the last, and by way of the memo
        with pytest.raises(InputError, match="nests more than 1,000 deep"):
            pickles.load(b"\x80\x02})" + link * 500_000 + b"Ns.")


def test_an_ogb_split_that_is_in_no_folder_is_read(tmp_path):
    folder = write_ogb(tmp_path / "graph", graph := power_law(50, 90))
    for path in (folder / "split/time").iterdir():
        shutil.move(path, folder / "split")
    (folder / "split/time").rmdir()
    (found,) = heptrkx.read_graphs(folder)
    assert found.node_columns["split"].tolist() == graph.node_columns["split"].tolist()


def test_an_ogb_header_is_passed_over_or_refused(faults, tmp_path):
    with pytest.raises(InputError, match="starts with the numbers of its columns"):
        heptrkx.inspect(faults / "ogb-header")
    folder = write_ogb(tmp_path / "graph", graph := power_law(50, 90))
    pd.DataFrame(graph.nodes).add_prefix("f").to_csv(folder / "raw/node-feat.csv", index=False)
    np.testing.assert_array_equal(next(heptrkx.read_graphs(folder)).nodes, graph.nodes)


def test_features_too_small_for_float16_are_refused(faults, tmp_path):
    for data in (faults / "ogb-tiny-features", heptrkx.read_graphs(faults / "ogb-tiny-features")):
        with pytest.raises(InputError, match=r"reach only 3\.77e-09 in column 0"):
            heptrkx.convert(data, tmp_path / "s.h5", float16=True)
    assert not (tmp_path / "s.h5").exists()


def test_labels_that_leave_one_class_are_refused(tmp_path):
    graph = power_law(50, 90)
    graph.node_columns["label"][:] = np.where(np.arange(50) % 2, 1, -1)
    settings = small_run(write_ogb(tmp_path / "graph", graph), tmp_path / "run")
    with pytest.raises(InputError, match="every training node is of class 1"):
        heptrkx.plan(None, 1, settings | {"model.task": "node", "data.valid": None})


def test_gnn_trackings_sectors_stay_together():
    names = [f"data{event}_s{sector}" for event in range(21000, 21010) for sector in range(8)]
    _, held = hold_out(names, seed=0)
    assert len(held) == 8 and len({names[at].partition("_")[0] for at in held}) == 1


@pytest.mark.slow
def test_a_particle_that_loops_is_no_sign_of_wrong_ids(real_data, tmp_path):
    data = real_data / "raw/colliderml"
    settings = small_run(data, tmp_path / "run") | {"data.valid": None, "build.filter_steps": 200}
    run = heptrkx.train(None, settings)["dir"]
    assert heptrkx.evaluate(run, data)["tracks"]["events"] == 10
