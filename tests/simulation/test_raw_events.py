"""Simulated raw hits: the built-in simulator's overlaps and displaced particles, and ACTS's."""

import importlib.util
import os

import numpy as np
import pandas as pd
import pytest

import heptrkx
from heptrkx.data.hits.detector import bending_radius
from tests.support import command, launch, needs, read_raw


def tables(folder, number=0):
    kinds = ("hits", "truth", "particles")
    hits, truth, particles = (pd.read_csv(folder / f"event{number:09d}-{x}.csv") for x in kinds)
    return hits.merge(truth), particles


def misses(hits, particles):
    """How far each hit lies from its particle's circle, in mm and times its pT."""
    each = hits.merge(particles, on="particle_id")
    momentum = each["px"] + 1j * each["py"]
    centre = each["vx"] + 1j * each["vy"] - 1j * each["q"] * bending_radius(momentum)
    radius = np.abs(each["x"] + 1j * each["y"] - centre)
    return each.assign(miss=np.abs(radius - bending_radius(np.abs(momentum))) * np.abs(momentum))


def test_overlaps_and_displaced_particles(raw_events):
    hits, particles = tables(raw_events)
    each = misses(hits, particles)
    born = np.hypot(each["vx"], each["vy"])
    assert (np.hypot(particles["vx"], particles["vy"]) > 0).mean() == pytest.approx(0.1, abs=0.04)
    assert each["miss"][born > 1].median() < 0.2 and each["miss"].max() < 2
    assert (np.hypot(each["x"], each["y"]) > born - 0.1).all()
    crossings = each.groupby(["particle_id", "volume_id", "layer_id"])["module_id"]
    assert (crossings.size() == 2).mean() == pytest.approx(0.3, abs=0.04)
    assert (crossings.size() == crossings.nunique()).all()


@pytest.fixture
def acts():
    needs(importlib.util.find_spec("acts"), "pyacts")


def simulate_with_acts(folder, *more, launcher=None):
    line = ["-m", "heptrkx", "simulate", "-o", folder, "--raw", "--generator", "acts", *more]
    statuses, output = launch(launcher, line)
    assert statuses == [0], output


@pytest.mark.slow
def test_the_gun_through_acts_is_the_same_on_any_cores(acts, tmp_path):
    for name, launcher in (
        ("all", None),
        ("one", ["taskset", "-c", str(min(os.sched_getaffinity(0)))]),
    ):
        simulate_with_acts(tmp_path / name, "--events", 2, "--particles", 300, launcher=launcher)
    for path in (tmp_path / "all").iterdir():
        assert path.read_bytes() == (tmp_path / "one" / path.name).read_bytes()
    hits, particles = tables(tmp_path / "all")
    pixels = hits[hits["volume_id"] < 10]
    assert hits["volume_id"].nunique() == 9
    assert (pixels["particle_id"] == 0).mean() == pytest.approx(0.05, abs=0.02)
    assert misses(pixels, particles)["miss"].median() < 0.1

    event = read_raw(tmp_path / "all")[0]
    rows = event.particle_rows()
    barrel = (event.hits.layer // 10_000 == 8) & (rows >= 0)
    eta, (_, length, charge) = event.particles["eta"][rows[barrel]], event.clusters[barrel].T
    assert np.median(charge / np.cosh(eta)) == pytest.approx(0.15, rel=0.03)
    assert (length - 1).sum() / np.abs(np.sinh(eta)).sum() == pytest.approx(2.67, rel=0.05)


@pytest.mark.slow
def test_tables_of_particles_through_acts(acts, real_data, tmp_path):
    table = pd.read_csv(min((real_data / "raw/particles").iterdir()))[:2000]
    table.to_csv(tmp_path / "mine.csv", index=False, sep=";")
    given = ["--events", 2, "--particles-from", tmp_path / "mine.csv"]
    simulate_with_acts(tmp_path / "raw", *given, "--set", "simulation.pileup=2")
    (hits, first), (_, second) = (tables(tmp_path / "raw", number) for number in (0, 1))
    pts = [np.sort(np.hypot(x["px"], x["py"])) for x in (first, pd.concat([table, table]))]
    np.testing.assert_allclose(*pts)
    assert not np.allclose(first["px"], second["px"]), "each use is turned anew"
    assert 35 < first["vz"][np.hypot(first["vx"], first["vy"]) < 0.1].std() < 80
    assert misses(hits[hits["volume_id"] < 10], first)["miss"].median() < 0.1
    stopped = np.tile(table["nhits"] == 0, 2)
    assert stopped.any() and not first["nhits"][stopped].any()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--generator", "acts"], "makes raw hits and not graphs"),
        (["--raw", "--particles-from", "."], "needs simulation.generator=acts"),
        (["--raw", "--generator", "acts", "--particles-from", "."], "has no tables of particles"),
        (["--raw", "--generator", "acts", "--particles-from", "a.csv"], "has no column pz, q"),
    ],
)
def test_what_cannot_be_simulated(acts, tmp_path, monkeypatch, capsys, more, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("px,py\n1,2\n")
    status, _, error = command(capsys, "simulate", "-o", "out", "--events", 1, *more)
    assert status == 2 and cause in error


def test_without_pyacts_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(heptrkx.InputError, match=r"pip install 'heptrkx\[acts\]'"):
        heptrkx.simulate(tmp_path, 1, raw=True, generator="acts")
