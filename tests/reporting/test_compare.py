import json
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import binomtest

import heptrkx
from tests.reporting.test_report import HOSTILE, Parsed
from tests.support import command, small_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    changes = {f"={HOSTILE}": {}, "_focal": {"train.loss": "focal", "model.hidden": 12}}
    return [
        heptrkx.train(None, small_run(events, folder / name) | own | {"train.max_steps": 40})["dir"]
        for name, own in changes.items()
    ]


def test_settings_metrics_and_curves_side_by_side(runs, tmp_path, capsys):
    heptrkx.simulate(data := tmp_path / "test.h5", events=3, particles=90, seed=9)
    status, out, _ = command(capsys, "compare", *runs, "--data", data, "-o", tmp_path, "--json")
    result = json.loads(out)
    assert status == 0 and result["page"] == str(tmp_path / "compare.html")
    assert result["settings"] == {"model.hidden": [8, 12], "train.loss": ["cross_entropy", "focal"]}
    assert result["notes"] == [
        "The runs define their losses differently, so compare their other figures."
    ]
    measured = heptrkx.evaluate(runs[1], data)
    figures, tracks = result["metrics"]["_focal"], measured["tracks"]
    found = round(tracks["efficiency"] * tracks["particles"])
    expected = binomtest(found, tracks["particles"]).proportion_ci(0.6826)
    assert figures["track efficiency"] == pytest.approx([tracks["efficiency"], *expected], abs=1e-4)
    assert figures["AUC"][1] < figures["AUC"][0] == measured["auc"] < figures["AUC"][2]
    page = Parsed(result["page"])
    assert HOSTILE in page.text and not {"script", "img"} & {*page.tags}
    for name, column in (
        ("metrics", "run"),
        ("roc", "run"),
        ("tracks_eta", "run"),
        ("loss", "curve"),
    ):
        assert set(pd.read_csv(tmp_path / f"{name}.csv")[column]) == {f"'={HOSTILE}", "_focal"}


def test_runs_that_are_not_alike_are_flagged_or_refused(runs, small, tmp_path):
    held_out = heptrkx.train(None, small | {"data.valid": None})["dir"]
    result = heptrkx.compare([runs[0], held_out], tmp_path / "out")
    assert "was trained on 7 of the graphs" in result["notes"][0]
    assert "Each run is measured on other events" in result["notes"][1]
    assert {"data.train", "data.valid"} <= result["settings"].keys()
    nodes = heptrkx.train(None, small | {"model.task": "node", "output.dir": tmp_path / "n"})["dir"]
    for given, message in (
        (runs[0], "takes 2 to 8 runs, and was given 1"),
        ([runs[1], Path(runs[1])], "is named twice"),
        ([runs[1], nodes], "must share their model.task"),
    ):
        with pytest.raises(heptrkx.InputError, match=message):
            heptrkx.compare(given, tmp_path / "out")


def test_what_each_run_cost_and_its_loss_against_time(runs, tmp_path):
    result = heptrkx.compare(runs, tmp_path)
    costs, summary = (
        result["costs"]["_focal"],
        json.loads(Path(runs[1], "summary.json").read_text()),
    )
    assert all(costs[key] == summary[key] for key in ("parameters", "peak_memory_mb", "steps"))
    assert f"{costs['parameters']:,}" in Parsed(result["page"]).text
    validated = pd.read_csv(tmp_path / "validation_loss_in_time.csv").set_index("curve")
    assert validated.loc["_focal"].tolist() == pytest.approx(
        [costs["seconds"], summary["valid"]["loss"]], rel=1e-4
    )


def test_the_time_of_a_resumed_run_counts_on(small):
    heptrkx.train(None, small)
    folder = heptrkx.train(None, small | {"train.max_steps": 9})["dir"]
    times = pd.read_json(Path(folder, "times.jsonl"), lines=True)
    assert times["step"].tolist() == list(range(1, 10)) and times["seconds"].is_monotonic_increasing
