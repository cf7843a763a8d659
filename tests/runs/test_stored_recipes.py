"""A stored run is found by its command, and goes on as it began."""

import json
import shutil
from pathlib import Path

import pytest

import heptrkx
from tests.support import ROOT, losses

FIXTURES = ROOT / "tests/fixtures"
STORE = {"data.train": str(FIXTURES / "v1/store.h5"), "data.valid": str(FIXTURES / "v1/store.h5")}
SMALL = STORE | {"model.hidden": 8, "model.steps": 1}
RELEASED_NAME = "runs/default-568f3ce0"  # which release 52ea878 gives a run of SMALL


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recipe_of(folder):
    train = json.loads(Path(folder, "run.json").read_text())["config"]["train"]
    return [train[key] for key in ("optimiser", "learning_rate", "clip_norm", "epochs")]


def test_a_released_run_resumes_with_its_own_recipe_where_the_command_gives_none():
    shutil.copytree(FIXTURES / "v2/run", "run")
    config = heptrkx.load_config("run/config.yaml").model_dump(exclude_unset=True)
    for key in ("optimiser", "learning_rate", "clip_norm", "epochs", "time_limit"):
        del config["train"][key]
    del config["batching"]["graphs_per_step"]
    places = {"data.train": STORE["data.train"], "output.dir": "run"}
    assert heptrkx.train(config, places)["finished"]
    expected = json.loads((FIXTURES / "v2/expected.json").read_text())["losses"]
    assert losses("run") == pytest.approx(expected, rel=1e-4)
    assert recipe_of("run") == ["adam", 0.006, 0.3, 10]


def test_the_default_folder_keeps_its_name_and_asking_for_adam_gets_another():
    usual = heptrkx.train(None, SMALL)["dir"]
    with_adam = heptrkx.train(None, SMALL | {"train.optimiser": "adam"})["dir"]
    assert usual == RELEASED_NAME != with_adam
    assert recipe_of(usual) == ["shampoo", 0.005, 0.01, 10]
    assert recipe_of(with_adam) == ["adam", 0.006, 0.3, 10]

    shutil.rmtree(usual)
    shutil.move(with_adam, usual)  # where the release put it
    for stated in ({}, {"train.optimiser": "adam", "train.epochs": 10}):
        assert heptrkx.train(None, SMALL | stated)["dir"] == usual
    assert recipe_of(usual)[0] == "adam"


def test_a_released_run_of_auto_epochs_keeps_its_length():
    settings = SMALL | {"batching.graphs_per_step": 2, "output.dir": "run"}
    alone = heptrkx.plan(None, 1, SMALL | {"train.epochs": "auto"})["epochs"]
    assert heptrkx.plan(None, 1, settings | {"train.epochs": "auto"})["epochs"] > alone
    first = heptrkx.train(None, settings | {"train.epochs": alone})
    saved = json.loads(Path("run/run.json").read_text())
    saved["config"]["train"]["epochs"] = "auto"
    Path("run/run.json").write_text(json.dumps(saved))
    assert heptrkx.train(None, settings | {"train.epochs": "auto"})["steps"] == first["steps"]
