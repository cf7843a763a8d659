"""Fitting a detector to its particles, and the fields that users give."""

import json

import numpy as np
import pandas as pd
import pytest

from heptrkx.data.field_maps import given_field
from heptrkx.errors import InputError
from heptrkx.event.calibration import Calibration
from heptrkx.event.current_loop import loop_field
from heptrkx.reconstruction.fitting.calibrating import calibrate
from heptrkx.reconstruction.fitting.sample import Sample
from tests.reconstruction import toy_tracks
from tests.reconstruction.toy_tracks import as_event, each_track, fit, pulls, scattered

PLANES = np.arange(200.0, 2001, 200)


def coil(at):
    x, y, z = (at - (60, -40, 30)).T
    radial, along = loop_field(900, r := np.hypot(x, y), z)
    return -3 * np.column_stack([radial * x / r, radial * y / r, along])


def dipole(at):
    return np.outer(np.exp(-(((at[:, 2] - 1100) / 400) ** 2)), (0, 1.5, 0))


def calibrated(*without, given=None, count=1500, **physics):
    """Return a calibration as it is read from a file, and its fit of other tracks."""
    sample = Sample.of([as_event(*scattered(count, **physics), *without)])
    saved = json.dumps(calibrate(sample, None, given_field(given)).to_json())
    calibration, (points, true) = (
        Calibration.from_json(json.loads(saved)),
        scattered(1000, seed=1, **physics),
    )
    return calibration, fit(calibration, *each_track(points)), true


def assert_right_pulls(tracks, true, columns=5):
    found = pulls(tracks, true)[:, :columns]
    np.testing.assert_allclose(found.std(axis=0), 1, atol=0.12)
    assert np.abs(np.median(found * np.sign(true[:, 4:]), axis=0)).max() < 0.15


def test_the_field_the_material_and_the_resolutions_are_found():
    calibration, tracks, true = calibrated(field=lambda _: (0, 0, 3.8), loss=0.2, count=4000)
    assert str(calibration.field) == "3.8 T along the beam, uniform, as fitted in training"
    assert calibration.energy_loss == pytest.approx(0.2, rel=0.25)
    inner = calibration.surfaces[:5]
    assert [x.at for x in inner] == pytest.approx(toy_tracks.RADII[:5], abs=0.01)
    assert [x.thickness for x in inner] == pytest.approx([toy_tracks.THICKNESS] * 5, rel=0.25)
    assert [x.sigma_u for x in inner] == pytest.approx([toy_tracks.SIGMA_U] * 5, rel=0.15)
    assert [x.sigma_v for x in inner] == pytest.approx([toy_tracks.SIGMA_V] * 5, rel=0.15)
    assert_right_pulls(tracks, true)


def test_a_coil_that_is_off_centre_is_found():
    calibration, tracks, true = calibrated(field=coil)
    assert calibration.field.centre == pytest.approx([60, -40], abs=10)
    assert calibration.field.strength == pytest.approx(-3, abs=0.02)
    assert_right_pulls(tracks, true)


def test_a_dipole_among_planes_is_found():
    calibration, tracks, true = calibrated(field=dipole, planes=PLANES)
    assert "across the beam, not uniform" in str(calibration.field)
    assert {x.shape for x in calibration.surfaces[: len(PLANES)]} == {"disk"}
    assert np.std(tracks.columns["qop"] / true[:, 4]) < 0.03
    assert_right_pulls(tracks, true)


@pytest.mark.parametrize("without", [(), ("q",), ("q", "pt")])
def test_no_field_is_found_where_there_is_none(without):
    calibration, tracks, true = calibrated(*without, field=lambda _: (0, 0, 0), planes=PLANES)
    assert calibration.field.source == "absent" and np.isnan(tracks.columns["pt"]).all()
    assert np.median(np.abs(pulls(tracks, true)[:, :4])) == pytest.approx(0.67, abs=0.2)


def test_without_true_momenta_tracks_bend_and_have_none_until_a_field_is_given():
    physics = {"field": lambda _: (0, 0, 1)}
    calibration, tracks, true = calibrated("pt", "q", **physics)
    assert np.isnan([tracks.columns[x] for x in ("pt", "qop", "charge", "field_tesla")]).all()
    assert "tracks.field" in calibration.field.statement()
    assert_right_pulls(tracks, true, columns=4)
    points, _ = scattered(1000, seed=1, **physics)
    assert_right_pulls(fit(calibration.with_field(given_field(1.0)), *each_track(points)), true)


def test_without_true_charges_there_is_a_pt_but_no_charge():
    _, tracks, true = calibrated("q", "eta", "phi", "vx", field=lambda _: (0, 0, -2))
    assert np.isnan([tracks.columns[x] for x in ("qop", "charge", "cov_d0_qop")]).all()
    ratio = tracks.columns["pt"] * np.abs(true[:, 4]) / np.sin(true[:, 3])
    assert np.median(ratio) == pytest.approx(1, abs=0.005) and ratio.std() < 0.03


def test_a_given_field_is_kept_and_one_that_truth_contradicts_is_named(caplog):
    assert_right_pulls(*calibrated("pt", "q", given=2.0)[1:])
    assert not caplog.text
    assert calibrated(given=1.0, count=200)[0].field.strength == 1
    assert "suit a field of 2.00 times tracks.field" in caplog.text


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_few_particles_give_a_cautious_detector(count):
    calibration, tracks, true = calibrated(count=count, given=2.0)
    assert tracks.columns["fitted"].all() and pulls(tracks, true).std(axis=0).max() < 3
    assert calibration.field.strength == 2


def field_table(z=(-200, -100, 0, 50, 200)):
    r, z = (x.ravel() for x in np.meshgrid([0.0, 100, 300], z))
    return pd.DataFrame({"r": r, "z": z, "br": 1e-6 * r * z, "bz": 2 - 1e-3 * np.abs(z)})


@pytest.mark.parametrize(
    "write",
    [
        lambda path: field_table().to_csv(path, index=False),
        lambda path: field_table()[::-1].rename(columns=str.upper).to_csv(path, sep=";"),
        lambda path: np.savetxt(path, field_table()),
        lambda path: field_table((0, 50, 200)).to_csv(path, index=False),
    ],
    ids=["plain", "as a spreadsheet", "as ACTS", "one half"],
)
def test_a_map_is_read(tmp_path, write):
    write(tmp_path / "map.csv")
    field = given_field(str(tmp_path / "map.csv"))
    r, z = np.meshgrid(np.arange(0, 301, 100), np.arange(-200, 201, 50), indexing="ij")
    assert (field.r_step, field.z_first, field.z_step) == (100, -200, 50)
    expected = np.stack([1e-6 * r * z, 2 - 1e-3 * np.abs(z), 0 * r, 0 * r], axis=2)
    np.testing.assert_allclose(field.tesla, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x[1:], "14 rows at 14 points, with 3 values of r and 5 of z"),
        (lambda x: pd.concat([x, x[:1]]), "16 rows at 15 points"),
        (lambda x: x * [1e-3, 1e-3, 1, 1], "not in mm"),
        (lambda x: x * [1, 1, 1e4, 1e4], "cannot be in tesla"),
        (lambda x: x.drop(columns="br"), "has no column br"),
        (lambda x: x.assign(bz=np.nan), "bz"),
    ],
)
def test_a_bad_map_is_refused(tmp_path, change, cause):
    change(field_table()).to_csv(tmp_path / "map.csv", index=False)
    with pytest.raises(InputError, match=f"tracks.field=.*map.csv: .*{cause}"):
        given_field(str(tmp_path / "map.csv"))


@pytest.mark.parametrize(("value", "cause"), [(2e4, "in tesla"), ("2T", "neither a number")])
def test_a_bad_number_is_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        given_field(value)
