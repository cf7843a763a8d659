"""Against the real libraries, on local files and offline."""

import json
import threading
from pathlib import Path

import pytest

import heptrkx
from heptrkx.training.callbacks import tracking
from tests.support import losses, train_until

pytestmark = [pytest.mark.slow, pytest.mark.cpu]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db", "DO_NOT_TRACK": "true"}
    variables |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
    variables |= {"WANDB_MODE": "offline", "WANDB_SILENT": "true", "WANDB_DIR": str(tmp_path)}
    variables |= {f"WANDB_{x}_DIR": str(tmp_path / x) for x in ("CACHE", "CONFIG", "DATA")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_mlflow_has_one_run_with_each_step_once_whatever_befell_the_jobs(small, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ideas")
    small |= {"train.max_steps": 9, "output.checkpoint_steps": 1, "output.keep_checkpoints": 9}
    tracked, folder = small | {"output.trackers": ["mlflow"]}, Path(small["output.dir"])
    train_until(4, tracked, monkeypatch)
    (folder / "checkpoints/step-000000004.npz").unlink()  # as if killed before it was saved
    train_until(2, tracked, monkeypatch)
    train_until(2, small, monkeypatch)  # steps 6 and 7 are not tracked
    summary, client = heptrkx.train(None, tracked), mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("ideas").experiment_id])
    history = sorted((x.step, x.value) for x in client.get_metric_history(run.info.run_id, "loss"))
    assert history == list(enumerate(losses(folder), 1))
    assert (run.info.status, run.info.run_name) == ("FINISHED", folder.name)
    assert run.data.params["model.hidden"] == "8"
    assert run.data.metrics["valid/auc"] == summary["valid"]["auc"]


def history_in(file):
    """A W&B log is a header, and then records that each have seven bytes of their own first."""
    from wandb.proto import wandb_internal_pb2

    data, at, whole = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) < 7:
            at += left
        size, part = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        if part in (1, 4):  # all of a record, or its end
            items, whole = wandb_internal_pb2.Record.FromString(whole).history.item, b""
            yield {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}


def test_a_resumed_job_continues_the_same_wandb_run(small, tmp_path, monkeypatch):
    import wandb

    small["output.trackers"] = "wandb"
    try:
        train_until(2, small, monkeypatch)
        summary = heptrkx.train(None, small)
    finally:
        wandb.teardown()
    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert {file.stem for file in files} == {
        f"run-{Path(summary['dir'], 'wandb.id').read_text().strip()}"
    }
    rows = [row for file in files for row in history_in(file) if "loss" in row]
    assert [(row["_step"], row["loss"]) for row in rows] == list(
        enumerate(losses(summary["dir"]), 1)
    )
    assert rows[-1]["valid/auc"] == summary["valid"]["auc"]


def test_a_tracker_that_fails_or_hangs_never_ends_training(small, tmp_path, monkeypatch, caplog):
    import mlflow

    small["output.trackers"] = ["mlflow"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nowhere://at-all")
    assert heptrkx.train(None, small)["finished"]
    assert caplog.text.count("mlflow gets no more figures from this job (Unsupported") == 1

    released = threading.Event()
    monkeypatch.setattr(mlflow, "start_run", lambda *_, **__: released.wait())
    monkeypatch.setattr(tracking, "_LAST_WAIT", 1)
    assert heptrkx.train(None, small | {"output.dir": tmp_path / "other"})["finished"]
    assert "no answer in 1 s" in caplog.text
    released.set()


def test_a_tracker_that_is_not_installed_is_refused_at_once(small, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(heptrkx.InputError, match=r"pip install '\.\[wandb\]'"):
        heptrkx.train(None, small | {"output.trackers": ["wandb"]})
