"""A model that reads the six edge features of ACTS's module map."""

import numpy as np
import onnxruntime
import pytest
from scipy.special import expit

import heptrkx
from tests.support import small_run


def module_map_features(nodes, senders, receivers):
    """dr, dphi, dz, deta, phi slope and r times phi slope, from the scaled r, phi, z and eta."""
    dr, dphi, dz, deta = (nodes[receivers] - nodes[senders]).T
    dphi = (dphi + 1) % 2 - 1
    slope = np.clip(dphi / dr, -100, 100)
    mean_r = (nodes[receivers, 0] + nodes[senders, 0]) / 2
    return np.float32([dr, dphi, dz, deta, slope, mean_r * slope]).T


@pytest.mark.parametrize(
    ("order", "units"),
    [([0, 1, 2, 3, 4, 5], 1), ([3, 5, 0, 2, 4, 1], [1, 2, 1000, 1000, 1, np.pi])],
    ids=["as in ACTS", "in another order and other units"],
)
def test_the_export_takes_them_as_acts_gives_them(events, tmp_path, order, units):
    graph = next(heptrkx.read_graphs(events))
    nodes = np.column_stack([graph.nodes, np.arcsinh(graph.nodes[:, 2] / graph.nodes[:, 0])])
    graph = graph.take_edges(np.flatnonzero(nodes[graph.senders, 0] != nodes[graph.receivers, 0]))
    ends = np.int64([graph.senders, graph.receivers])
    own = module_map_features(nodes, *ends)[:, order] * units
    data = heptrkx.EventGraph(nodes, *ends, graph.labels, own, "e", heptrkx.Coordinates())
    heptrkx.convert([data], tmp_path / "s.h5")
    run = heptrkx.train(None, small_run(tmp_path / "s.h5", tmp_path / "run"))["dir"]
    result = heptrkx.export(run, tmp_path / "model.onnx", data=tmp_path / "s.h5")

    ends = np.sort(ends, axis=0)  # in index order, as ACTS may give them
    session = onnxruntime.InferenceSession(result["path"])
    arrays = nodes, ends, module_map_features(nodes, *ends)
    (logits,) = session.run(
        None, {x.name: y for x, y in zip(session.get_inputs(), arrays, strict=True)}
    )
    expected = next(heptrkx.score_edges(run, tmp_path / "s.h5"))[1]
    np.testing.assert_allclose(expit(logits), expected, atol=1e-4)

    assert result["nodeFeatures"] == ["R", "Phi", "Z", "Eta"]
    assert result["featureScales"] == pytest.approx([1000, np.pi, 1000, 1])
    note = (tmp_path / "model.onnx.txt").read_text()
    assert "[NodeFeature.R, NodeFeature.Phi, NodeFeature.Z, NodeFeature.Eta]" in note
    assert "selectedFeatures" not in note


def test_a_model_of_three_features_leaves_the_module_map_its_fourth(small, tmp_path):
    result = heptrkx.export(heptrkx.train(None, small)["dir"], tmp_path / "model.onnx")
    assert result["nodeFeatures"] == ["R", "Phi", "Z", "Eta"]
    assert result["selectedFeatures"] == [0, 1, 2]
    note = (tmp_path / "model.onnx.txt").read_text()
    assert "NodeFeature.Z, NodeFeature.Eta]" in note and "selectedFeatures = [0, 1, 2]" in note
