"""Features beside r, phi and z move with the hits where their meaning can be shown."""

import dataclasses

import numpy as np
import pytest

import heptrkx
from tests.support import losses, random_graph, selected

ALL = ["flip_z", "flip_phi", "rotate_phi"]


def with_geometry(graph):
    """In units and with signs of its own, as another group's code might write them."""
    r, phi, z = graph.coordinates.of(graph.nodes[:, :3])
    eta = -np.log(np.tan(np.arctan2(r, z) / 2))
    dr, dz, deta = (each[graph.senders] - each[graph.receivers] for each in (r, z, eta))
    dphi = np.angle(np.exp(1j * (phi[graph.senders] - phi[graph.receivers])))
    return dataclasses.replace(
        graph,
        nodes=np.column_stack([graph.nodes[:, :3], r * np.cos(phi), r * np.sin(phi) / 10, eta]),
        edge_features=np.column_stack([dr / 1000, dphi / np.pi, dz, np.hypot(deta, dphi), deta]),
    )


def augmentation_for(graph, folder, asked):
    heptrkx.convert([graph], folder / "s.h5", overwrite=True)
    return selected({"data.train": folder / "s.h5", "train.augment": asked})[1].augmentation


@pytest.mark.parametrize("asked", ["auto", ALL])
def test_known_features_are_those_of_the_moved_hits(tmp_path, caplog, asked):
    graph = with_geometry(random_graph(40, 90))
    augmentation = augmentation_for(graph, tmp_path, asked)
    assert "node feature 4 (y), node feature 5 (eta), edge feature 0 (dr)" in caplog.text
    moved = [augmentation.apply(graph, [seed]) for seed in range(8)]
    assert len({each.edge_features[:, 1:3].round(2).tobytes() for each in moved}) > 2
    for each in moved:
        for name in ("nodes", "edge_features"):
            expected = getattr(with_geometry(each), name)
            np.testing.assert_allclose(getattr(each, name), expected, 1e-4, 1e-4)


def test_an_unknown_node_feature_is_named_and_left_alone(tmp_path, caplog):
    graph = with_geometry(random_graph(40, 90))
    graph.nodes[:, 4] = np.arange(40)
    moved = augmentation_for(graph, tmp_path, ALL).apply(graph, [0])
    assert "node feature(s) 4 follow no known formula" in caplog.text
    assert (moved.nodes == graph.nodes).all(axis=0)[3:5].tolist() == [False, True]
    assert not augmentation_for(graph, tmp_path, "auto").symmetries
    assert "auto chose none: node feature(s) 4" in caplog.text


def test_the_features_of_real_files(real_data, caplog):
    formats = real_data / "formats"
    selected({"data.train": formats / "npz-incidence-with-edge-features", "train.augment": "auto"})
    assert "(dr), edge feature 1 (dphi), edge feature 2 (dz), edge feature 3 (dR)" in caplog.text
    selected({"data.train": formats / "pyg", "train.augment": ALL, "data.edge_features": False})
    assert "3 (eta), node feature 4 (conformal u), node feature 5 (conformal v)" in caplog.text
    assert "node feature(s) 6, 7, 8, 9, 10, 11, 12, 13 follow no" in caplog.text


def test_auto_augments_graphs_with_geometric_features(small, tmp_path):
    heptrkx.convert([with_geometry(random_graph(40, 90, x)) for x in range(3)], tmp_path / "s.h5")
    small |= {"data.train": tmp_path / "s.h5", "data.valid": tmp_path / "s.h5"}
    plain = losses(heptrkx.train(None, small | {"output.dir": tmp_path / "plain"})["dir"])
    auto = small | {"train.augment": "auto", "output.dir": tmp_path / "auto"}
    assert losses(heptrkx.train(None, auto)["dir"]) != pytest.approx(plain, rel=1e-3)
