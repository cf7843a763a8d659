"""What a release wrote opens, whole, in every later one. The fixtures are never regenerated."""

import json
import shutil

import numpy as np
import pytest

import heptrkx
from tests.support import ROOT, losses

FIXTURES = ROOT / "tests/fixtures"
V1 = FIXTURES / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())


def test_a_version_1_store():
    found = heptrkx.inspect(V1 / "store.h5")
    assert {key: found[key] for key in EXPECTED["store"]} == EXPECTED["store"]
    assert next(heptrkx.read_graphs(V1 / "store.h5")).senders.tolist() == EXPECTED["senders"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_run_scores_as_it_did_and_resumes(tmp_path, version):
    kept = FIXTURES / version
    expected = json.loads((kept / "expected.json").read_text())
    _, scores = next(heptrkx.score_edges(kept / "run", V1 / "store.h5"))
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-5)
    shutil.copytree(kept / "run", tmp_path / "run")
    places = {
        "output.dir": tmp_path / "run",
        "data.train": V1 / "store.h5",
        "train.time_limit": None,
    }
    assert heptrkx.train(tmp_path / "run/config.yaml", places)["finished"]
    assert losses(tmp_path / "run") == pytest.approx(expected["losses"], rel=1e-4)


def test_a_newer_run_is_refused(tmp_path):
    saved = json.loads((V1 / "run/run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(saved | {"version": 99}))
    with pytest.raises(heptrkx.InputError, match="run format 99 is newer"):
        heptrkx.evaluate(tmp_path, V1 / "store.h5")
