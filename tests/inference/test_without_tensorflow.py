"""A built-in edge model scores on a CPU by the native library alone."""

import json

import numpy as np
import pytest

import heptrkx
from heptrkx.inference import overlap, scorer
from tests.support import launch, small_run

pytestmark = pytest.mark.cpu

SCORE = """
import json, os, sys, tempfile
sys.modules["tensorflow"] = None  # so that importing it fails
import heptrkx, pandas
run, events, raw, out = sys.argv[1:]
found = [heptrkx.evaluate(run, events)["loss"], heptrkx.predict(run, events, out)["edges"]]
found.append(heptrkx.reconstruct("pretrained:trackml-pixel", raw, f"{out}/tracks.csv")["events"])
graph, hits = next(heptrkx.read_graphs(events)), pandas.read_csv(f"{raw}/event000000000-hits.csv")
model, pretrained = heptrkx.load(run), heptrkx.load("pretrained:trackml-pixel")
tempfile.gettempdir = tempfile.mkstemp = tempfile.mkdtemp = None
found += [model.score(graph).tolist(), int(pretrained.reconstruct(hits).max())]
with open(f"{out}/{os.getpid()}.json", "w") as file:
    json.dump(found, file)
"""


@pytest.fixture(scope="module")
def run(events, tmp_path_factory):
    return heptrkx.train(None, small_run(events, tmp_path_factory.mktemp("run")))["dir"]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [None, "mpirun"])
def test_no_command_imports_it_or_writes_a_temporary_file(run, events, tmp_path, launcher):
    heptrkx.simulate(tmp_path / "raw", events=2, particles=90, raw=True)
    given = [run, events, tmp_path / "raw", tmp_path / "out"]
    statuses, output = launch(launcher, ["-c", SCORE, *given])
    assert statuses == [0], output
    loss, edges, reconstructed, scores, tracks = json.loads(
        next(tmp_path.glob("out/*.json")).read_text()
    )
    on_tensorflow = {"runtime.engine": "tf"}
    assert loss == pytest.approx(
        heptrkx.evaluate(run, events, overrides=on_tensorflow)["loss"], 1e-4
    )
    expected = next(heptrkx.score_edges(run, events, overrides=on_tensorflow))[1]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert (edges, reconstructed) == (heptrkx.inspect(events)["edges"], 2) and tracks > 10


def test_an_error_comes_after_the_results_before_it():
    results = overlap.two_at_a_time(lambda number: 6 // (3 - number), iter(range(7)))
    assert [next(results) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_two_graphs_at_once_have_the_bits_of_one_at_a_time(run, events, monkeypatch):
    calls = []
    monkeypatch.setattr(
        scorer, "two_at_a_time", lambda *given: calls.append(1) or overlap.two_at_a_time(*given)
    )
    one, two = (
        list(heptrkx.score_edges(run, events, overrides={"runtime.threads": x})) for x in (1, 2)
    )
    np.testing.assert_equal(one, two)
    assert len(calls) == 1
