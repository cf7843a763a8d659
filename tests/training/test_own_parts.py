"""A user's loss, callbacks and loop, and the log that they read."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import heptrkx
from heptrkx.inference.losses import loss_of
from heptrkx.tasks.task import make_task
from tests.support import last_checkpoint, losses, metrics, train_until
from tests.user_models import Notes

pytestmark = pytest.mark.cpu


@pytest.mark.parametrize("gamma", [0.5, 2.0])
def test_the_focal_loss_is_keras_s_and_has_a_slope_everywhere(gamma):
    import keras

    config = heptrkx.load_config({"train": {"loss": "focal", "focal_gamma": gamma}})
    logits, labels = tf.constant([-200.0, -2, 0.3, 4, 200]), tf.constant([0.0, 1, 0, 1, 0])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        found = loss_of(make_task(config), 0)(logits[None], labels)[0]
    expected = keras.losses.binary_focal_crossentropy(
        labels[:, None], logits[:, None], gamma=gamma, from_logits=True
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-9)
    assert np.isfinite(tape.gradient(found, logits)).all()


def test_an_own_loss_trains_measures_and_resumes_and_scoring_does_without_it(
    small, events, tmp_path, monkeypatch, caplog
):
    small |= {"train.optimiser": "sgd", "train.momentum": 0.9, "train.schedule": "cosine"}
    other = {"train.loss": "tests.user_models:keras_order", "output.dir": tmp_path / "straight"}
    expected = losses(heptrkx.train(None, small | other)["dir"])
    train_until(2, small := small | {"train.loss": "tests.user_models:hinge"}, monkeypatch)
    summary = heptrkx.train(None, small)
    assert losses(summary["dir"]) == expected
    assert "optimiser/velocity" in last_checkpoint(summary["dir"])
    caplog.clear()
    scores = np.concatenate([own for _, own in heptrkx.score_edges(summary["dir"], events)])
    assert "importing" not in caplog.text
    signs = 2 * np.concatenate([graph.labels for graph in heptrkx.read_graphs(events)]) - 1
    hinge = np.maximum(1 - signs * np.log(scores / (1 - scores)), 0) ** 2
    assert summary["valid"]["loss"] == pytest.approx(hinge.mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("train.loss", "tests.user_models:averaged", "one loss a target"),
        ("train.loss", "tests.user_models:balanced", "depends on the other targets"),
        ("train.loss", "tests.user_models:Linear", "not a Python function, so it was not called"),
        ("train.loss", "os:mkdir", "was not imported"),
        ("train.loss", "mse", "none of cross_entropy, focal"),
        ("train.callbacks", "tests.user_models:Linear", r"not a subclass of heptrkx\.Callback"),
        ("train.callbacks", "tests.absent:Watch", "No module named"),
    ],
)
def test_what_cannot_serve_is_refused_before_anything_is_written(small, key, name, message):
    with pytest.raises(heptrkx.InputError, match=f"{key}.*{message}"):
        heptrkx.train(None, small | {key: name})
    assert not list(Path(small["output.dir"]).glob("*"))


def test_callbacks_see_each_step_once_across_a_stop_and_change_nothing(small, monkeypatch):
    monkeypatch.setattr(Notes, "seen", [])
    train_until(2, small | {"train.callbacks": ["tests.user_models:Notes"]}, monkeypatch)
    summary = heptrkx.train(None, small, callbacks=[Notes()])
    lines = metrics(summary["dir"])
    assert Notes.seen == [(x["step"], x["valid"] if "valid" in x else x["loss"]) for x in lines]
    assert len(lines) == 6 and summary["valid"] == lines[-1]["valid"]


def test_a_callback_that_raises_ends_the_job_with_its_traceback(small, caplog):
    class Broken(heptrkx.Callback):
        def on_step(self, step, loss):
            return 1 / (3 - step)

    small["output.checkpoint_steps"] = 2
    with pytest.raises(heptrkx.TrainingError, match=r"step 3: Broken\.on_step raised ZeroDivision"):
        heptrkx.train(None, small, [Broken()])
    assert "return 1 / (3 - step)" in caplog.text
    with pytest.raises(heptrkx.InputError, match=r"not a heptrkx\.Callback object"):
        heptrkx.train(None, small, [Broken])
    assert heptrkx.train(None, small)["finished"] and len(losses(small["output.dir"])) == 5


def test_the_log_is_kept_whole_however_little_is_shown(small, monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "heptrkx")
    caplog.handler.setLevel(logging.INFO)
    train_until(2, small, monkeypatch)
    summary = heptrkx.train(None, small)
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert logging.getLogger("heptrkx").level == logging.WARNING
    lines = [x[21:] for x in Path(summary["dir"], "train.log").read_text().splitlines()]
    job = lines[max(at for at, line in enumerate(lines) if line.startswith("the data is")) :]
    job = [line for line in job if "TensorFlow was already running" not in line]
    assert lines[0].startswith("the data is 7 events") and len(set(job)) == len(job) < len(lines)
    assert f"8 wide with 2 hops, and has {summary['parameters']:,} parameters" in job[2]
    assert re.fullmatch(r"the network runs on the CPU \(.+\) with .*, on 1 rank", job[3])
    assert job[-2].startswith("the run has finished after 5 steps. On the validation data")
    assert job[-1].endswith(f"heptrkx report {summary['dir']}")


def joined(batches, field):
    return np.concatenate([getattr(batch.graphs, field) for batch in batches])


def test_batches_are_the_trainers_steps_on_any_number_of_ranks(small):
    small |= {"batching.graphs_per_step": 3, "train.augment": "auto", "train.max_steps": 6}
    steps = [x["edges"] for x in metrics(heptrkx.train(None, small)["dir"]) if "loss" in x]
    whole = [*heptrkx.batches(None, small), *heptrkx.batches(None, small, epoch=1)]
    assert [len(batch.labels) for batch in whole] == steps
    ranks = [heptrkx.batches(None, small, 1, rank, 2) for rank in (0, 1)]
    for batch, *shares in zip(whole[3:], *ranks, strict=True):
        rows = [sorted(map(tuple, joined(each, "nodes"))) for each in ([batch], shares)]
        assert rows[0] == rows[1]
    with pytest.raises(heptrkx.InputError, match="rank is below ranks"):
        heptrkx.batches(None, small, rank=2, ranks=2)


def test_padded_batches_have_one_shape_and_no_weight_on_the_padding(small):
    small |= {"batching.graphs_per_step": 3, "train.true_edge_weight": 2}
    padded = list(heptrkx.batches(None, small | {"batching.mode": "pad"}, 0, 1, 2))
    assert len({str([x.shape for x in tf.nest.flatten(batch)]) for batch in padded}) == 1
    for batch, plain in zip(padded, heptrkx.batches(None, small, 0, 1, 2), strict=True):
        real = len(plain.labels)
        np.testing.assert_array_equal(batch.weights[:real], 1 + plain.labels)
        assert not np.any(batch.weights[real:])
        assert batch.graphs.n_edge[-1] == len(batch.labels) - real
