"""The budget's choices and refusals, and that the memory modes really save memory."""

import json
import re

import numpy as np
import pytest

import heptrkx
from tests.support import launch, losses, random_graph, small_run

pytestmark = pytest.mark.cpu


@pytest.fixture(scope="module")
def two_sizes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizes")
    heptrkx.simulate(folder / "large.h5", events=1, particles=2000, spread=0)
    heptrkx.convert(
        [*heptrkx.read_graphs(folder / "large.h5"), random_graph(20, 50)], folder / "both.h5"
    )
    return folder / "both.h5"


def peak(settings, mode):
    return int(
        heptrkx.plan(None, 1, settings | {"runtime.activations": mode})["peak_memory_mb"] * 1e6
    )


@pytest.mark.parametrize(("reversible", "lean"), [(False, "recompute"), (True, "invert")])
def test_auto_takes_the_fastest_mode_that_fits_each_size(two_sizes, tmp_path, reversible, lean):
    settings = small_run(two_sizes, tmp_path) | {
        "model.reversible": reversible,
        "train.max_steps": 2,
    }
    assert heptrkx.plan(None, 1, settings)["activations"] == ["keep"]
    settings["runtime.memory_budget"] = (peak(settings, "keep") + peak(settings, lean)) // 2
    assert heptrkx.plan(None, 1, settings)["activations"] == ["keep", lean]
    assert heptrkx.train(None, settings)["activations"] == sorted(["keep", lean])


def test_every_remedy_in_a_refusal_makes_it_fit(two_sizes, tmp_path):
    settings = small_run(two_sizes, tmp_path / "run") | {"model.hidden": 64, "model.steps": 3}
    keep, lean = peak(settings, "keep"), peak(settings, "recompute")
    for change, remedies in (
        ({"runtime.activations": "keep", "runtime.memory_budget": keep - 1000}, 3),
        ({"runtime.memory_budget": lean - 1000}, 3),
    ):
        with pytest.raises(heptrkx.InputError, match="event000000000") as refusal:
            heptrkx.train(None, settings | change)
        options = str(refusal.value).partition("It would fit with")[2].split("; or")
        assert len(options) == remedies
        for option in options:
            config = heptrkx.load_config(None, settings | change)
            plan = heptrkx.plan(config, 1, re.findall(r"[\w.]+=\w+", option))
            assert plan["peak_memory_mb"] <= plan["memory_budget_mb"]
    assert not (tmp_path / "run/run.json").exists()


def test_an_event_that_trains_only_in_pieces_is_scored_in_pieces(two_sizes, tmp_path, caplog):
    settings = small_run(two_sizes, tmp_path) | {"model.hidden": 64, "train.max_steps": 1}
    settings |= {"data.oversize": "split", "data.max_edges": 15_000}
    budget = peak(settings, "recompute") + 10_000_000
    summary = heptrkx.train(None, settings | {"runtime.memory_budget": budget})
    assert "too large to score whole, so they are split with a halo of 2" in caplog.text
    assert summary["valid"]["edges"] == heptrkx.inspect(two_sizes)["edges"]
    assert np.isfinite(losses(tmp_path)).all()
    pieces, whole = (
        dict(heptrkx.score_edges(tmp_path, two_sizes, overrides=given))
        for given in ([], ["runtime.memory_budget=null"])
    )
    np.testing.assert_allclose(pieces["event000000000"], whole["event000000000"], atol=1e-5)


GROWTH = """
import heptrkx, json, sys
from benchmarks.cases import resident_bytes
settings = json.loads(sys.argv[1])
heptrkx.train(None, settings | {"data.train": settings["data.valid"], "output.dir": sys.argv[2]})
warmed = resident_bytes()
print("growth", heptrkx.train(None, settings)["peak_memory_mb"] - warmed / 1e6)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "model", "mode"),
    [
        ("fused", {"model.name": "heptrkx"}, "recompute"),
        ("fused", {"model.reversible": True}, "invert"),
        pytest.param("xla", {}, "recompute", marks=pytest.mark.extended),
    ],
)
def test_the_measured_peak_really_falls(two_sizes, tmp_path, engine, model, mode):
    """Each in a fresh process: a runtime may merge recomputation away and keep everything."""
    heptrkx.convert([random_graph(20, 50)], tmp_path / "tiny.h5")
    growth = {}
    for each in ("keep", mode):
        settings = small_run(two_sizes, tmp_path / each) | model | {"runtime.activations": each}
        settings |= {"model.hidden": 64, "model.steps": 3 if engine == "xla" else 8}
        settings |= {"train.max_steps": 1, "batching.mode": "pad", "runtime.engine": engine}
        settings["data.valid"] = str(tmp_path / "tiny.h5")
        _, output = launch(None, ["-c", GROWTH, json.dumps(settings), tmp_path / f"warm {each}"])
        growth[each] = float(re.search(r"growth (\S+)", output)[1])
    assert growth[mode] < 0.75 * growth["keep"]


FLAT = """
import heptrkx, json, logging, sys
from benchmarks.cases import resident_bytes
class Sample(logging.Handler):
    def emit(self, record):
        if record.msg.startswith("epoch"):
            print("resident", resident_bytes())
logging.getLogger("heptrkx").addHandler(Sample())
logging.getLogger("heptrkx").setLevel("INFO")
heptrkx.train(None, json.loads(sys.argv[1]))
"""


@pytest.mark.extended
def test_resident_memory_is_flat_over_hundreds_of_epochs(small):
    settings = small | {"train.max_steps": None, "train.epochs": 300, "train.validate_epochs": 2}
    _, output = launch(None, ["-c", FLAT, json.dumps(settings | {"batching.mode": "pack"})])
    resident = list(map(int, re.findall(r"resident (\d+)", output)))
    assert len(resident) == 150
    assert resident[-1] - resident[25] < 5_000_000
