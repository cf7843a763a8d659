"""Whole runs in one process: the folder, resuming, and events of awkward shapes."""

import dataclasses
import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import heptrkx
from heptrkx.models.architecture import BuiltInModel
from heptrkx.runs.folder import RunFolder
from tests.data import files
from tests.support import (
    flags,
    last_checkpoint,
    launch,
    losses,
    metrics,
    random_graph,
    small_run,
    train_until,
)

pytestmark = pytest.mark.cpu

FOUR_EPOCHS = {
    "train.max_steps": None,
    "train.epochs": 4,
    "train.validate_epochs": 1,
    "model.dropout": 0.1,
}


@pytest.fixture(scope="module")
def straight(events, tmp_path_factory):
    settings = small_run(events, tmp_path_factory.mktemp("straight")) | FOUR_EPOCHS
    return Path(heptrkx.train(None, settings | {"output.checkpoint_steps": 3})["dir"])


def assert_same_run(folder, straight):
    assert metrics(folder) == metrics(straight)
    np.testing.assert_equal(last_checkpoint(folder), last_checkpoint(straight))


def test_what_a_run_folder_holds(straight, events):
    lines, summary = metrics(straight), json.loads((straight / "summary.json").read_text())
    assert [line["step"] for line in lines if "loss" in line] == list(range(1, 17))
    assert [line["step"] for line in lines if "valid" in line and "loss" not in line] == [
        4,
        8,
        12,
        16,
    ]
    assert losses(straight)[-1] < losses(straight)[0]
    assert (summary["steps"], summary["ranks"], summary["mode"]) == (16, 1, "single")
    assert summary["valid"] == lines[-1]["valid"]
    assert summary["valid"].items() < heptrkx.evaluate(straight, events).items()
    assert summary["best"]["loss"] == heptrkx.evaluate(straight, events, checkpoint="best")["loss"]
    spent = sum(
        summary["time"][phase] for phase in ("loading", "compute", "communication", "waiting")
    )
    timed = sum(line.get("edges", 0) for line in lines[1:])  # the first step compiled
    assert summary["edges_per_second"] == pytest.approx(timed / spent)
    assert sorted(path.stem[-2:] for path in (straight / "checkpoints").iterdir()) == [
        "12",
        "15",
        "16",
        "st",
    ]
    board = EventAccumulator(str(straight / "tensorboard")).Reload()
    np.testing.assert_allclose([event.value for event in board.Scalars("loss")], losses(straight))
    assert len(board.Scalars("valid/auc")) == 4


def test_its_config_repeats_the_run(straight, tmp_path):
    heptrkx.train(straight / "config.yaml", {"output.dir": tmp_path})
    assert_same_run(tmp_path, straight)


@pytest.mark.parametrize("step", [8, 5], ids=["two epochs", "mid-epoch"])
def test_stopping_and_resuming_equals_four_epochs_straight(
    straight, small, monkeypatch, caplog, step
):
    stopped = train_until(step, small | FOUR_EPOCHS, monkeypatch)
    assert (stopped["steps"], stopped["finished"]) == (step, False)
    assert "Run the same command to resume" in caplog.text
    assert heptrkx.train(None, small | FOUR_EPOCHS)["finished"]
    assert_same_run(small["output.dir"], straight)


def test_a_finished_run_says_so_even_after_it_and_its_data_have_moved(
    straight, events, tmp_path, caplog
):
    shutil.copytree(straight, tmp_path / "moved")
    heptrkx.convert(events, tmp_path / "moved.h5")
    moved = {"output.dir": tmp_path / "moved", "data.train": tmp_path / "moved.h5"}
    assert heptrkx.train(tmp_path / "moved/config.yaml", moved)["steps"] == 16
    assert "has finished already" in caplog.text
    assert_same_run(tmp_path / "moved", straight)


def test_a_full_disk_while_saving_leaves_the_previous_checkpoint(straight, small, monkeypatch):
    settings, real = small | FOUR_EPOCHS | {"output.checkpoint_steps": 3}, np.savez

    def full(file, **arrays):
        if arrays["step"] == 6:
            file.write(b"PK half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file, **arrays)

    with (
        monkeypatch.context() as patch,
        pytest.raises(heptrkx.TrainingError, match="No space left"),
    ):
        patch.setattr(np, "savez", full)
        heptrkx.train(None, settings)
    assert RunFolder(small["output.dir"]).checkpoints.latest().step == 3
    heptrkx.train(None, settings)
    assert_same_run(small["output.dir"], straight)


KILLED = """
import os, sys, numpy as np
from heptrkx.cli import main
real = np.savez
def savez(file, **arrays):
    if arrays["step"] == 6:
        file.write(b"PK half a file"), file.flush(), os.kill(os.getpid(), 9)
    real(file, **arrays)
np.savez = savez
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_a_kill_while_saving_leaves_the_previous_checkpoint_and_no_lock(straight, small):
    settings = small | FOUR_EPOCHS | {"output.checkpoint_steps": 3}
    assert launch(None, ["-c", KILLED, "train", *flags(settings)])[0] == [-9]
    folder = RunFolder(small["output.dir"])
    assert folder.checkpoints.latest().step == 3
    heptrkx.train(None, settings)
    assert_same_run(folder.path, straight)
    assert not list(folder.path.rglob("*.partial"))


def test_a_damaged_latest_checkpoint_falls_back_with_a_warning(straight, tmp_path, caplog):
    shutil.copytree(straight, tmp_path / "run")
    latest = tmp_path / "run/checkpoints/step-000000016.npz"
    latest.write_bytes(latest.read_bytes()[:-100])
    heptrkx.train(straight / "config.yaml", {"output.dir": tmp_path / "run"})
    assert "falling back to step-000000015.npz" in caplog.text
    assert_same_run(tmp_path / "run", straight)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.hidden": 10}, "model.hidden was 8, now 10"),
        ({"data.train": None, "simulation.events": 3}, "data.train holds other events"),
        ({"train.epochs": 2}, "has 16 steps, more than the 8"),
    ],
)
def test_another_runs_folder_is_refused_and_untouched(straight, change, message):
    before = {path: path.read_bytes() for path in straight.rglob("*.*") if path.is_file()}
    with pytest.raises(heptrkx.InputError, match=message):
        heptrkx.train(straight / "config.yaml", change)
    assert before == {path: path.read_bytes() for path in straight.rglob("*.*") if path.is_file()}


def test_a_run_can_be_lengthened_with_a_warning(small, caplog):
    heptrkx.train(None, small)
    assert (
        heptrkx.train(None, small | {"train.max_steps": 7})["steps"]
        == len(losses(small["output.dir"]))
        == 7
    )
    assert "train.max_steps was 5, now 7" in caplog.text


def test_two_jobs_cannot_write_one_folder(small):
    with (
        RunFolder(small["output.dir"]).locked(),
        pytest.raises(heptrkx.InputError, match="another job"),
    ):
        heptrkx.train(None, small)


def test_the_default_folder_follows_only_what_affects_the_result(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small |= {"output.dir": None, "train.max_steps": 1}
    changes = (
        {},
        {"runtime.engine": "tf", "train.time_limit": 99, "batching.mode": "pack"},
        {"train.seed": 1},
    )
    first, same, other = (heptrkx.train(None, small | change)["dir"] for change in changes)
    assert first == same != other
    assert first.startswith("runs/default-")


@pytest.mark.parametrize("engine", ["fused", "tf", pytest.param("xla", marks=pytest.mark.slow)])
def test_degenerate_events_train_and_evaluate(small, tmp_path, engine):
    fake = random_graph(40, 6, 3, labels=np.zeros(6))  # most of its nodes are isolated
    graphs = [
        random_graph(5, 0),
        random_graph(1, 0, 1),
        random_graph(1, 2, 2),
        fake,
        random_graph(0, 0, 4),
    ]
    for name, events in (("all", graphs), ("fake", [fake]), ("empty", graphs[:2])):
        heptrkx.convert(events, tmp_path / f"{name}.h5")
    small |= {"data.train": tmp_path / "all.h5", "data.valid": tmp_path / "fake.h5"}
    small |= {"batching.graphs_per_step": 1, "runtime.engine": engine, "batching.mode": "pad"}
    summary = heptrkx.train(None, small)
    assert np.isfinite(losses(summary["dir"])).all()
    assert all(np.isfinite(value).all() for value in last_checkpoint(summary["dir"]).values())
    assert (summary["valid"]["auc"], summary["valid"]["efficiency"]) == (None, None)
    empty = heptrkx.evaluate(
        summary["dir"], tmp_path / "empty.h5", overrides={"runtime.engine": engine}
    )
    assert (empty["graphs"], empty["edges"], empty["loss"], empty["purity"]) == (2, 0, None, None)


@pytest.mark.slow
def test_compilations_are_bounded_by_the_ladder(small, monkeypatch):
    traced, real = [], BuiltInModel.__call__

    def counted(model, weights, graph, engine):
        traced.append(graph.edge_features.shape[0])
        return real(model, weights, graph, engine)

    monkeypatch.setattr(BuiltInModel, "__call__", counted)
    small |= {"runtime.engine": "xla", "model.steps": 1, "train.max_steps": 8}
    summary, ladder = heptrkx.train(None, small), heptrkx.plan(None, 1, small)["ladder"]
    assert summary["compilations"] == len(ladder) == 2
    assert sorted(traced[:2]) == [shape["edges"] for shape in ladder]
    assert len(traced) == 4  # and two for validation


def test_edge_features_and_weights_are_used(small, tmp_path):
    """Only the edge features give the labels away, and half are wrong but weigh 0."""
    graphs = []
    for seed in range(4):
        graph = random_graph(20, 200, seed)
        wrong = np.arange(200) % 2 == 0
        graph = dataclasses.replace(graph, edge_features=3.0 * graph.labels[:, None])
        files.edge_index(graph, tmp_path / f"valid{seed}.npz")
        graphs.append(
            dataclasses.replace(
                graph, labels=graph.labels ^ wrong, edge_columns={"weight": 1.0 * ~wrong}
            )
        )
    heptrkx.convert(graphs, tmp_path / "train.h5")
    small |= {"data.train": tmp_path / "train.h5", "data.valid": tmp_path / "valid*.npz"}
    small |= {"train.max_steps": 100, "train.learning_rate": 0.03}
    assert heptrkx.train(None, small)["valid"]["auc"] > 0.99
    blind = heptrkx.train(
        None, small | {"data.edge_features": False, "output.dir": tmp_path / "blind"}
    )
    assert blind["valid"]["auc"] < 0.9


def test_profile_writes_a_trace(small):
    summary = heptrkx.train(None, small | {"runtime.profile": True})
    (trace,) = Path(summary["dir"]).glob("tensorboard/plugins/profile/*/*.xplane.pb")
    assert b"HeptrkxProgram" in trace.read_bytes()
