import dataclasses
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from scipy.special import logit

import heptrkx
from tests.support import random_graph, small_run

MODELS = {
    "interaction": {"runtime.engine": "tf", "model.dropout": 0.1},
    "additive": {"model.reversible": True, "runtime.activations": "invert"},
    "affine": {"model.reversible": True, "model.coupling": "affine"},
    "heptrkx": {"model.name": "heptrkx"},
    "gcn": {"model.name": "gcn"},
    "sage": {"model.name": "sage", "data.coordinates": "none"},
    "gat": {"model.name": "gat", "model.heads": 2},
}
# As ACTS calls it: by position.
OUTSIDE = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
for path in sys.argv[2:]:
    given = zip(session.get_inputs(), np.load(path).values(), strict=True)
    (logits,) = session.run(None, {each.name: array for each, array in given})
    np.save(path + ".npy", logits)
assert not {"tensorflow", "heptrkx"} & set(sys.modules)
"""


def predicted(run, data, folder):
    heptrkx.predict(run, data, folder)
    return {path.stem: logit(np.load(path)["score"]) for path in folder.glob("*.npz")}


def edge_index(graph):
    return np.stack([graph.senders, graph.receivers]).astype(np.int64)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_onnxruntime_alone_gives_predicts_logits_on_real_events(model, real_data, tmp_path):
    files = sorted((real_data / "trackml-1gev/valid").glob("*.npz"))[:3]
    settings = small_run(files[0], tmp_path / "run") | MODELS[model] | {"train.max_steps": 20}
    run = heptrkx.train(None, settings)["dir"]
    heptrkx.export(run, tmp_path / "model.onnx")
    graphs = list(heptrkx.read_graphs(files))
    assert len({graph.n_edges for graph in graphs}) == 3
    for graph in graphs:
        np.savez(tmp_path / graph.name, graph.nodes, edge_index(graph))
    inputs = [tmp_path / f"{graph.name}.npz" for graph in graphs]
    subprocess.run([sys.executable, "-c", OUTSIDE, tmp_path / "model.onnx", *inputs], check=True)
    for name, expected in predicted(run, files, tmp_path / "out").items():
        assert expected.std() > 1e-3
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npz.npy"), expected, 0, 1e-4)


@pytest.fixture(scope="module")
def with_features(tmp_path_factory):
    """A run whose events have edge features, and a star: every edge shares its receiver."""
    folder, rng = tmp_path_factory.mktemp("features"), np.random.default_rng(0)
    graph = random_graph(300, 3000, edge_features=rng.normal(size=(3000, 2)))
    star = dataclasses.replace(graph, receivers=np.zeros(3000, int), name="star")
    heptrkx.convert([graph, star], folder / "events.h5")
    run = heptrkx.train(None, small_run(folder / "events.h5", folder / "run"))["dir"]
    arrays = {"node_features": star.nodes, "edge_index": edge_index(star)}
    arrays["edge_features"] = star.edge_features
    return run, arrays, predicted(run, folder / "events.h5", folder / "out")["star"]


def test_edges_that_share_a_receiver_are_all_summed_and_the_contract_is_acts(
    with_features, tmp_path
):
    run, arrays, expected = with_features
    result = heptrkx.export(run, tmp_path / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(result["path"], options)
    assert [(x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())] == [
        ("tensor(float)", ["N", 3]),
        ("tensor(int64)", [2, "E"]),
        ("tensor(float)", ["E", 2]),
        ("tensor(float)", ["E"]),
    ]
    for _ in range(5):
        np.testing.assert_allclose(session.run(None, arrays)[0], expected, 0, 1e-4)
    note = (tmp_path / "model.onnx.txt").read_text()
    assert "column 0: r in mm, divided by 1000" in note
    assert session.get_modelmeta().description == note


def test_a_saved_model_takes_raw_features_and_gives_logits(with_features, tmp_path):
    import tensorflow as tf

    run, arrays, expected = with_features
    heptrkx.export(run, tmp_path / "model", format="savedmodel")
    with pytest.raises(heptrkx.InputError, match="give --overwrite"):
        heptrkx.export(run, tmp_path / "model", format="savedmodel")
    heptrkx.export(run, tmp_path / "model", format="savedmodel", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    model = tf.saved_model.load(str(tmp_path / "model"))
    np.testing.assert_allclose(model(*arrays.values()), expected, 0, 1e-4)
    served = model.signatures["serving_default"](**arrays)["logits"]
    np.testing.assert_allclose(served, expected, 0, 1e-4)


def test_an_export_that_differs_is_not_kept(with_features, tmp_path, monkeypatch):
    from heptrkx.exporting import onnx_rules

    monkeypatch.setitem(onnx_rules.RULES, "UnsortedSegmentSum", onnx_rules._segments("none", 0))
    with pytest.raises(heptrkx.TrainingError, match="so nothing was written"):
        heptrkx.export(with_features[0], tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_or_replaced_is_named(with_features, small, tmp_path):
    run = heptrkx.train(None, small | {"model.task": "node"})["dir"]
    with pytest.raises(heptrkx.InputError, match="only edge models"):
        heptrkx.export(run, tmp_path / "model.onnx")
    with pytest.raises(heptrkx.InputError, match="exists, and is not an export"):
        heptrkx.export(with_features[0], run, format="savedmodel", overwrite=True)
