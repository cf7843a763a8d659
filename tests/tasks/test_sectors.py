"""A particle's pT holds in every sector that it crosses, though only one of them lists it."""

import numpy as np
import pytest

import heptrkx
from heptrkx.loading.reader import SubgraphReader
from tests.support import selected


@pytest.fixture(scope="module")
def stores(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sectors")
    for name, sectors in (("whole", {}), ("cut", {"build.phi_sectors": 8, "build.eta_sectors": 2})):
        heptrkx.build_graphs(real_data / "raw/reduced", folder / f"{name}.h5", None, sectors)
    return folder / "whole.h5", folder / "cut.h5"


def loaded(store, settings):
    _, selection = selected({"data.train": store} | settings)
    read = SubgraphReader(selection.loading, selection.subgraphs)
    return selection.data.train, [read(row) for row in range(len(selection.subgraphs.n_edges))]


def test_low_pt_masks_the_same_edges(stores):
    for store in stores:
        _, graphs = loaded(store, {"train.low_pt": 1})
        assert sum((graph.weights == 0).sum() for graph in graphs) == 1081


def test_the_low_pt_target_gives_each_hit_the_same_class(stores):
    classes = []
    for store in stores:
        dataset, graphs = loaded(store, {"model.task": "node", "data.pt_cut": 1})
        ids = [dataset.column("nodes", "hit_id", graph.graph_id) for graph in graphs]
        labels = [graph.labels for graph in graphs]
        classes.append(set(zip(np.concatenate(ids), np.concatenate(labels), strict=True)))
    assert all(graph.owned.all() for graph in graphs)
    assert classes[0] == classes[1]
    assert {label for _, label in classes[0]} == {0, 1}
