import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import heptrkx

pytestmark = [pytest.mark.extended, pytest.mark.cpu]


@pytest.mark.parametrize("model", ["tests.user_models:Layered", "tests.keras_models:Net"])
def test_both_formats_give_the_trained_models_scores(small, events, tmp_path, model):
    run = heptrkx.train(None, small | {"model.name": model})["dir"]
    graph, (_, expected) = next(heptrkx.read_graphs(events)), next(heptrkx.score_edges(run, events))
    ends = np.stack([graph.senders, graph.receivers]).astype(np.int64)
    session = onnxruntime.InferenceSession(heptrkx.export(run, tmp_path / "m.onnx")["path"])
    (logits,) = session.run(None, {"node_features": graph.nodes, "edge_index": ends})
    np.testing.assert_allclose(tf.sigmoid(logits), expected, atol=1e-5)
    heptrkx.export(run, tmp_path / "saved", format="savedmodel")
    assert b"Heptrkx" not in (tmp_path / "saved/saved_model.pb").read_bytes()  # none of our ops
    logits = tf.saved_model.load(str(tmp_path / "saved"))(graph.nodes, ends)
    np.testing.assert_allclose(tf.sigmoid(logits), expected, atol=1e-5)


def test_an_op_that_cannot_be_exported_is_named(small, tmp_path):
    run = heptrkx.train(None, small | {"model.name": "tests.user_models:Sorts"})["dir"]
    with pytest.raises(
        heptrkx.InputError, match=r"not translated to ONNX: Cumsum, at .*savedmodel"
    ):
        heptrkx.export(run, tmp_path / "m.onnx")
    assert heptrkx.export(run, tmp_path / "saved", format="savedmodel")["graphs_checked"] == 3
    calls_python = {"model.name": "tests.user_models:Fails", "model.options": {"how": "raises"}}
    run = heptrkx.train(None, small | calls_python | {"output.dir": tmp_path / "other"})["dir"]
    with pytest.raises(heptrkx.InputError, match="calls Python, by the op EagerPyFunc"):
        heptrkx.export(run, tmp_path / "python", format="savedmodel")
    assert not (tmp_path / "m.onnx").exists() and not (tmp_path / "python").exists()
