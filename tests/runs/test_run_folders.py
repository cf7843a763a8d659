"""Run folders that come from others, outlive a killed command, or meet changed data."""

import dataclasses
import json
import shutil
import sys

import numpy as np
import pytest

import heptrkx
from heptrkx.system.machine import cores_per_rank
from tests.support import ROOT, command, launch, losses, small_run, train_until


@pytest.fixture(scope="module")
def trained(events, tmp_path_factory):
    settings = small_run(events, tmp_path_factory.mktemp("run"))
    return heptrkx.train(None, settings | {"model.name": "tests.user_models:Linear"})["dir"]


@pytest.fixture
def naming(trained, tmp_path, monkeypatch):
    """Makes ./theirs, a run folder whose run.json names what it is given."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def make(name, /, **options):
        manifest = shutil.copytree(trained, tmp_path / "theirs") / "run.json"
        saved = json.loads(manifest.read_text())
        saved["config"]["model"] |= {
            "name": name,
            "options": options,
            "hidden": None,
            "steps": None,
        }
        manifest.write_text(json.dumps(saved))

    return make


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("os:mkdir", {"path": "made"}),
        ("heptrkx.system.atomic:os.mkdir", {"path": "made"}),
        ("h5py:File", {"name": "made", "mode": "w"}),
        ("tests.user_models:Linear.__init__", {}),
        ("this:Net", {}),
        ("pip.__main__:Net", {}),
    ],
)
@pytest.mark.parametrize("verb", ["evaluate", "report", "predict -o out"])
def test_only_a_module_class_is_ever_built(naming, events, tmp_path, capsys, name, options, verb):
    naming(name, **options)
    status, _, err = command(capsys, *verb.split(), "theirs", "--data", events)
    assert status == 2
    assert f"model.name {name}: is not a subclass of snt.Module" in err
    assert not (tmp_path / "made").exists()
    assert not {"this", "pip.__main__"} & sys.modules.keys()


def test_the_command_says_what_it_imports(trained, events, capsys):
    status, _, err = command(capsys, "evaluate", trained, "--data", events)
    assert (status, err.count("importing tests.user_models, for model.name")) == (0, 1)


@pytest.mark.parametrize(("start", "module"), [(".", "theirs.first"), ("theirs", "second")])
def test_code_that_came_with_a_run_is_imported_only_on_request(
    naming, events, tmp_path, monkeypatch, start, module
):
    naming(f"{module}:Linear")
    code = "open('made', 'w').close()\nfrom tests.user_models import Linear\n"
    (tmp_path / f"theirs/{module.rpartition('.')[2]}.py").write_text(code)
    monkeypatch.chdir(start)
    with pytest.raises(heptrkx.InputError, match=r"\.py, which came with the run.*PYTHONPATH=\. "):
        heptrkx.evaluate(tmp_path / "theirs", events)
    assert not list(tmp_path.rglob("made"))
    monkeypatch.setenv("PYTHONPATH", ".")
    assert heptrkx.evaluate(tmp_path / "theirs", events)["graphs"] == 7


def other_ids(graph):
    ids = np.roll(graph.node_columns["particle_id"], 1)
    return dataclasses.replace(graph, node_columns=graph.node_columns | {"particle_id": ids})


def other_pt(graph):
    table = graph.particle_columns
    return dataclasses.replace(graph, particle_columns=table | {"pt": 2 * table["pt"]})


@pytest.mark.parametrize("key", ["data.train", "data.valid"])
@pytest.mark.parametrize("change", [other_ids, other_pt])
def test_other_truth_refuses_the_resume(small, events, tmp_path, monkeypatch, key, change):
    train_until(2, small, monkeypatch)
    *same, last = heptrkx.read_graphs(events)
    heptrkx.convert([*same, change(last)], tmp_path / "changed.h5")
    heptrkx.convert([*same, last], tmp_path / "copy.h5")
    with pytest.raises(heptrkx.InputError, match=f"{key} holds other particle ids or pT"):
        heptrkx.train(None, small | {key: tmp_path / "changed.h5"})
    assert heptrkx.train(None, small | {key: tmp_path / "copy.h5"})["finished"]


def test_a_released_run_learns_its_truth_when_it_resumes(tmp_path):
    fixtures = ROOT / "tests/fixtures/v1"
    run = shutil.copytree(fixtures / "run", tmp_path / "run")
    own = {"output.dir": run, "data.train": fixtures / "store.h5", "train.time_limit": None}
    assert heptrkx.train(run / "config.yaml", own)["finished"]
    heptrkx.convert(map(other_ids, heptrkx.read_graphs(fixtures / "store.h5")), tmp_path / "s.h5")
    with pytest.raises(heptrkx.InputError, match="other particle ids"):
        heptrkx.train(run / "config.yaml", {"data.train": tmp_path / "s.h5"})


KILLED_EXPORT = """
import os, sys, heptrkx, heptrkx.exporting.start as start
start._difference = lambda *_: os.kill(os.getpid(), 9)
heptrkx.export(sys.argv[1], sys.argv[1] + "/model", format="savedmodel")
"""


@pytest.mark.slow
def test_a_run_resumes_after_a_killed_export_into_it(small, tmp_path, monkeypatch):
    run = train_until(2, small, monkeypatch)["dir"]
    assert launch(None, ["-c", KILLED_EXPORT, run])[0] == [-9]
    assert list((tmp_path / "run").glob(".model.*.partial/model/saved_model.pb"))
    assert heptrkx.train(None, small)["finished"] and len(losses(run)) == 5
    assert not list((tmp_path / "run").rglob("*.partial"))


FORKS = """
import os, sys, heptrkx
run, first, second = sys.argv[1:]
os.register_at_fork(before=lambda: print("fork; TensorFlow:", "tensorflow" in sys.modules))
heptrkx.export(run, run + "/model.onnx", data=first)
print("graphs", heptrkx.evaluate(run, second)["graphs"])
"""


@pytest.mark.slow
def test_nothing_forks_once_tensorflow_has_started(small, real_data, tmp_path):
    files = sorted((real_data / "trackml-1gev/train").iterdir())
    for name, some in (("first", files[:8]), ("second", files[8:16])):
        (tmp_path / name).mkdir()
        assert (
            sum(shutil.copy(file, tmp_path / name / file.name).stat().st_size for file in some)
            > 2**20
        )
    run = heptrkx.train(None, small)["dir"]
    statuses, output = launch(None, ["-c", FORKS, run, tmp_path / "first", tmp_path / "second"])
    assert statuses == [0] and "graphs 8" in output, output
    assert "TensorFlow: True" not in output
    assert ("TensorFlow: False" in output) == (cores_per_rank(1) > 1)
