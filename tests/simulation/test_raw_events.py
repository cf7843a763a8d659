"""Simulated raw hits: the built-in simulator's overlaps and displaced particles, and ACTS's."""

import importlib.util
import os

import numpy as np
import pandas as pd
import pytest

import heptrkx
from heptrkx.data.hits.trackml_layers import bending_radius
from heptrkx.simulation.fatras import magnetic_field
from heptrkx.simulation.solenoid import coil_field, field_map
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
    rows = event.truth.particle_rows
    barrel = (event.hits.layer // 10_000 == 8) & (rows >= 0)
    eta, (_, length, charge) = (
        event.truth.particles["eta"][rows[barrel]],
        event.hits.clusters[barrel].T,
    )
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


def test_the_coils_field_has_no_sources_and_falls_off():
    r, z = np.meshgrid(np.arange(0.0, 1151, 50), np.arange(-3400.0, 3401, 50))
    radial, along = coil_field(r, z)
    assert along[z == 0][0] == pytest.approx(2)
    assert along[z == 2600][0] == pytest.approx(1.086, abs=0.005)  # by the formula for a coil's end
    outflow = np.gradient(r * radial, 50, axis=1)[1:-1, 4:16] / r[1:-1, 4:16]
    fall = np.gradient(along, 50, axis=0)[1:-1, 4:16]
    assert np.abs(outflow + fall).max() < 0.02 * np.abs(fall).max()


def test_acts_is_given_that_field():
    needs(importlib.util.find_spec("acts"), "pyacts")
    import acts

    field = magnetic_field("solenoid")
    found = field.getField(acts.Vector3(300, 0, 2000), field.makeCache(acts.MagneticFieldContext()))
    (wanted,) = (rows := field_map())[(rows[:, :3] == (300, 0, 2000)).all(axis=1), 3:]
    assert [found[at] / acts.UnitConstants.T for at in range(3)] == pytest.approx(wanted, rel=1e-3)


def test_the_telescopes_tracks_are_straight_and_run_both_ways(telescope):
    event = read_raw(telescope)[0]
    r, z, layer = event.hits.r, event.hits.z, event.hits.layer
    assert len(np.unique(z)) == len(np.unique(layer)) > 40
    assert 0.1 < (event.truth.particles["eta"] < 0).mean() < 0.4
    particle = event.truth.particle_rows
    own = particle >= 0
    wanted = (z - event.truth.particles["vz"][particle]) / np.sinh(
        event.truth.particles["eta"][particle]
    )
    assert np.median(np.abs(r - wanted)[own]) < 0.1 < np.median(np.abs(r - wanted)[~own])


def test_a_table_has_the_events_of_a_folder(telescope, tmp_path):
    options = {"events": 2, "particles": 120, "raw": True, "generator": "telescope"}
    heptrkx.simulate(tmp_path / "hits.csv", **options)
    for one, other in zip(read_raw(tmp_path / "hits.csv"), read_raw(telescope)[:2], strict=True):
        np.testing.assert_allclose(one.hits.position, other.hits.position, atol=1e-9)
        np.testing.assert_array_equal(one.hits.layer, other.hits.layer)
        np.testing.assert_array_equal(one.truth.particle_id, other.truth.particle_id)
    with pytest.raises(heptrkx.InputError, match="exists; give --overwrite"):
        heptrkx.simulate(tmp_path / "hits.csv", **options)


def test_overwriting_leaves_no_earlier_event_and_spares_real_ones(real_data, tmp_path):
    heptrkx.simulate(tmp_path, 3, 10, raw=True)
    heptrkx.simulate(tmp_path, 1, 10, raw=True, overwrite=True)
    assert {path.name.partition("-")[0] for path in tmp_path.iterdir()} == {"event000000000"}
    for path in (real_data / "raw/tenth").iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    with pytest.raises(heptrkx.InputError, match="was not simulated by heptrkx"):
        heptrkx.simulate(tmp_path, 1, 10, raw=True, overwrite=True)
    assert len(list(tmp_path.iterdir())) == 6


def test_a_table_is_gzipped_if_its_name_says_so(tmp_path):
    counts = heptrkx.simulate(tmp_path / "t.csv.gz", 2, 10, raw=True)
    assert len(pd.read_csv(tmp_path / "t.csv.gz", compression="gzip")) == counts["hits"]


def test_acts_simulates_slow_particles_too(tmp_path):
    needs(importlib.util.find_spec("acts"), "pyacts")
    table = {"px": np.linspace(0.15, 0.45, 40), "py": 0.0, "pz": 0.05, "q": 1}
    pd.DataFrame(table).to_csv(path := tmp_path / "slow-particles.csv", index=False)
    heptrkx.simulate(tmp_path / "raw", 1, raw=True, generator="acts", particles_from=path)
    hits, particles = tables(tmp_path / "raw")
    assert (particles["nhits"] >= 3).mean() > 0.9
    assert hits["weight"].sum() == pytest.approx(1) and hits["weight"].nunique() > 10
