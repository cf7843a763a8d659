"""The scripts in examples/, run as their docstrings say."""

import re
import shutil

import numpy as np
import pytest

from tests.support import ROOT, launch

pytestmark = [pytest.mark.extended, pytest.mark.cpu]


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    for folder in ("data", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.setattr("tests.support.ROOT", tmp_path)  # where processes start

    def run(name, launcher=None):
        statuses, output = launch(launcher, [f"examples/{name}.py"])
        assert statuses == [0] and "AutoGraph" not in output, output
        return output

    return run


def test_own_model(run_example, tmp_path):
    assert len((ROOT / "examples/own_model.py").read_text().splitlines()) < 30
    assert (tmp_path / run_example("own_model").splitlines()[-1]).stat().st_size > 100_000


def test_own_loss(run_example):
    aucs = list(map(float, re.findall(r"the validation AUC is (\S+)", run_example("own_loss"))))
    assert len(aucs) == 3 and aucs[-1] > aucs[0]


def test_own_loop_on_two_ranks_gives_the_losses_of_one_process(run_example):
    one, two = (
        list(map(float, re.findall(r"epoch \d+: loss ([\d.]+)", run_example("own_loop", launcher))))
        for launcher in (None, "horovod")
    )
    assert len(one) == 20 and one[-1] < 0.7 * one[0]
    np.testing.assert_allclose(two, one, rtol=1e-4)
