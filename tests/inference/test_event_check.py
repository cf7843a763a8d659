"""Events unlike a run's validation events stop it, and mild changes do not. No truth is read."""

import json

import numpy as np
import pandas as pd
import pytest

import heptrkx
from benchmarks import changed_event
from benchmarks.changed_event import moved
from benchmarks.pixel_benchmark import figures, outcomes, read
from heptrkx import InputError
from heptrkx.simulation import fatras
from heptrkx.simulation.particles import find_tables
from tests.support import command, suggested

pytestmark = [pytest.mark.slow, pytest.mark.cpu]

MODEL = "pretrained:trackml-pixel"


@pytest.fixture(scope="module")
def hits(hits_file):
    return read(hits_file, "hits").merge(read(hits_file, "truth")).query("volume_id < 10")


@pytest.fixture(scope="module")
def cells(hits_file):
    return read(hits_file, "cells")


def reconstructed(hits, cells):
    return heptrkx.load(MODEL).reconstruct(hits, cells[cells["hit_id"].isin(hits["hit_id"])])


MILD = changed_event.MILD | {
    "one particle": lambda t: t[t["particle_id"] == 4503805785800704],
    "the barrel alone": lambda t: t[t["volume_id"] == 8],
}


@pytest.mark.parametrize("change", MILD)
def test_a_mild_change_draws_no_warning(hits, cells, caplog, change):
    assert reconstructed(MILD[change](hits), cells).any()
    assert "WARNING" not in caplog.text


def test_layers_far_out_of_place_are_refused(hits, cells):
    with pytest.raises(InputError, match="layers or modules are out of place"):
        reconstructed(moved(hits, 0.5), cells)


def test_another_field_is_refused(real_data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fatras, "FIELD_TESLA", 4.0)
    monkeypatch.setattr(fatras, "magnetic_field", fatras.magnetic_field.__wrapped__)
    tables = find_tables(real_data / "raw/particles")[-1:]
    heptrkx.simulate(tmp_path / "raw", 1, raw=True, generator="acts", particles_from=tables)
    line = ["reconstruct", MODEL, "--data", tmp_path / "raw", "-o", tmp_path / "t.csv"]
    line += ["--tracks", tmp_path / "fitted.csv"]
    status, _, error = command(capsys, *line)
    assert status == 2 and "field is stronger" in error
    assert not (tmp_path / "t.csv").exists()
    status, shown, _ = command(capsys, *line, "--json", "--set", "data.allow_unlike=true")
    assert (status, json.loads(shown)["odd_events"]) == (0, ["event000000000"])


def test_swapped_cells_go_unused(hits_file, hits, cells, caplog):
    track_id = reconstructed(hits, cells.rename(columns={"ch0": "ch1", "ch1": "ch0"}))
    assert "disagree with the tracks" in caplog.text
    tracks = hits[["hit_id"]].assign(track_id=track_id)
    assert figures(outcomes(hits_file, tracks)).efficiency > 0.98


@pytest.mark.parametrize("volumes", [{7: 1, 9: 3}, {7: 12, 9: 14}, {7: 9, 9: 7, 8: 0}])
def test_layers_are_known_by_their_place_whatever_their_ids(hits, cells, caplog, volumes):
    renamed = hits.replace({"volume_id": volumes}).eval("layer_id = 20 - layer_id")
    assert reconstructed(renamed, cells).tolist() == reconstructed(hits, cells).tolist()
    assert f"{volumes[7]}/18 is 7/2" in caplog.text and "WARNING" not in caplog.text


def test_unknown_layers_are_refused_and_do_not_shrink_the_targets(hits_file, hits, tmp_path):
    renamed = hits.replace({"volume_id": {7: 1, 9: 3}}).merge(
        read(hits_file, "particles"), how="left"
    )
    renamed["z"] *= np.where(hits["volume_id"] == 8, 1, 4)
    count = (hits["volume_id"] != 8).sum()
    with pytest.raises(InputError, match=f"{count:,} of 66,11. hits are on layers that") as refusal:
        heptrkx.reconstruct(MODEL, renamed, tmp_path / "t.csv")
    result = heptrkx.reconstruct(
        MODEL, renamed, tmp_path / "t.csv", overrides=suggested(refusal.value)
    )
    assert result["hits_on_unknown_layers"] == count <= result["unsearched_hits"]
    tracks = heptrkx.evaluate(MODEL, renamed)["tracks"]
    wanted = figures(outcomes(hits_file, pd.read_csv(tmp_path / "t.csv")))
    assert (tracks["particles"], tracks["efficiency"]) == (1564, pytest.approx(wanted.efficiency))
    assert wanted.efficiency < 0.7


def test_every_event_counts(hits, tmp_path, caplog):
    good = hits[hits["particle_id"] // 2**52 % 6 == 1]

    def odd_among(*events):
        table = pd.concat(each.assign(event_id=at) for at, each in enumerate(events))
        return heptrkx.reconstruct(MODEL, table, tmp_path / "t.csv")["odd_events"]

    assert odd_among(good, moved(good, 2), good) == ["event000000001"]
    assert "event000000001: unlike the run's validation events" in caplog.text
    with pytest.raises(InputError, match="event000000001 and 2 more events: unlike"):
        odd_among(good, *[moved(good, 2)] * 3, *[good] * 4)


def test_small_events_are_judged_together(hits, tmp_path, caplog):
    hits = hits[hits["particle_id"] > 0]
    small = hits.assign(event_id=pd.factorize(hits["particle_id"])[0] // 8).query(
        "0 < event_id < 99"
    )
    assert heptrkx.reconstruct(MODEL, small, tmp_path / "t.csv")["odd_events"] == []
    with pytest.raises(InputError, match="more events: unlike the run's validation events"):
        heptrkx.reconstruct(MODEL, moved(small, 0.5), tmp_path / "t.csv")


def test_a_crowd_of_events_as_one_is_refused(hits):
    points = (hits["x"] + 1j * hits["y"]).to_numpy() * np.exp(0.37j * np.arange(10))[:, None]
    stacked = pd.concat(hits.assign(x=x.real, y=x.imag) for x in points).drop(columns="hit_id")
    with pytest.raises(InputError, match=r"661,140 hits have about .* past the limit of 2e\+07"):
        heptrkx.load(MODEL).reconstruct(stacked)


@pytest.mark.extended
def test_a_longer_beam_spot_is_caught_and_shift_z_trains_for_it(real_data, tmp_path):
    cuts = {"build.pt_min": 1, "build.z0_max": 15_000}
    heptrkx.build_graphs(real_data / "raw/full-event", wide := tmp_path / "wide.h5", None, cuts)
    settings = {f"data.{key}": real_data / "trackml-1gev" / key for key in ("train", "valid")}
    settings |= {"train.epochs": 12, "train.validate_epochs": 12}
    narrow, shifted = (
        heptrkx.train(None, settings | {"train.augment": how, "output.dir": tmp_path / name})["dir"]
        for name, how in (("narrow", []), ("shifted", ["shift_z"]))
    )
    with pytest.raises(InputError, match="beam spot is longer"):
        heptrkx.predict(narrow, wide, tmp_path / "p")
    with pytest.raises(InputError, match="beam spot is longer"):
        list(heptrkx.score_edges(narrow, wide))
    found = heptrkx.evaluate(shifted, wide)
    assert "odd_events" not in found
    assert found["tracks"]["efficiency"] > 0.9 * found["tracks"]["ceiling"]["efficiency"]


def test_a_runs_own_events_draw_no_warning_and_are_counted(real_data, tmp_path, caplog):
    files = sorted((real_data / "faults/clean").glob("*.npz"))
    run = heptrkx.train(None, {"data.train": files, "output.dir": tmp_path / "run"})["dir"]
    for file in files:
        heptrkx.predict(run, file, tmp_path / "predictions")
    assert "WARNING" not in caplog.text
    assert heptrkx.evaluate(run, files)["trained_on_graphs"] == len(files) - 1
    assert "trained on 5 of these 6 graphs" in caplog.text
    both = {"data.train": files[:4], "data.valid": files[3:], "output.dir": tmp_path / "leaky"}
    assert heptrkx.train(None, both | {"train.max_steps": 2})["valid"]["trained_on_graphs"] == 1
