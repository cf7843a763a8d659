"""pretrained:trackml-full on all the particles of real events, as they are and with faults."""

import pytest

import heptrkx
from benchmarks.all_particles import like_a_track, rates
from benchmarks.changed_event import moved
from benchmarks.pixel_benchmark import figures, outcomes, read, reported_half

pytestmark = [pytest.mark.slow, pytest.mark.cpu]

MODEL = "pretrained:trackml-full"


@pytest.fixture(scope="module")
def event(hits_file):
    return read(hits_file, "hits"), read(hits_file, "cells")


def found(hits, cells, **overrides):
    tracks = heptrkx.load(MODEL, overrides=overrides).tracks(hits, cells)
    return hits[["hit_id"]].assign(track_id=tracks.track_id), tracks.to_pandas()


def test_it_meets_the_benchmark_with_and_without_cells(hits_file, event, caplog):
    tracks = found(*event)[0]
    efficiency, _, at_length, fakes = rates(hits_file, tracks)
    assert efficiency >= 0.97 and at_length >= 0.96 and fakes <= 0.01
    assert figures(reported_half(outcomes(hits_file, tracks, whole=True))).efficiency >= 0.98
    assert "WARNING" not in caplog.text
    assert rates(hits_file, found(event[0], None)[0])[0] >= 0.95


def test_min_pt_leaves_out_the_soft_particles_and_is_no_odd_event(hits_file, event, caplog):
    tracks = found(*event, **{"tracks.min_pt": 0.9})[0]
    assert figures(outcomes(hits_file, tracks, whole=True)).prompt > 0.96
    assert rates(hits_file, tracks)[1] < 0.1 and "WARNING" not in caplog.text
    heptrkx.load(MODEL, overrides={"tracks.min_pt": 0.2})
    assert "tracks.min_pt=0.2 leaves out no pass" in caplog.text


def test_layers_out_of_place_are_withstood_and_the_errors_allow_for_them(hits_file, event, caplog):
    tracks, fitted = found(moved(event[0], 0.2), event[1])
    assert rates(hits_file, tracks)[0] >= 0.9 and "mm out of place" in caplog.text
    assert 0.5 < (fitted["chi2"] / fitted["ndf"]).median() < 1.5
    assert (fitted["d0"] / fitted["sigma_d0"]).abs().median() < 1.5


@pytest.mark.parametrize("change", [(0.1,), (0.03, "module_id")])
def test_smaller_shifts_are_not_taken_for_another_field(event, caplog, change):
    assert len(found(moved(event[0], *change), event[1])[1]) > 8000
    assert "mm out of place" in caplog.text and "unlike the run's" not in caplog.text


def test_the_other_beam_spot(real_data):
    file = min((real_data / "raw/narrow-beam").glob("*-hits.csv.gz"))
    fitted = found(read(file, "hits"), None)[1]
    assert like_a_track(file, fitted).mean() >= 0.93
    assert like_a_track(file, fitted.assign(phi=-fitted["phi"])).mean() < 0.05
