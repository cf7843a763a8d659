"""ACTS's CSV files, as today's pyacts writes them."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import heptrkx
from heptrkx.data.hits.reading import require_raw
from heptrkx.settings.data import DataSettings

FIRST = "event000000000"
PARTS = [f"particle_id_{part}" for part in ("pv", "sv", "part", "gen", "subpart")]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acts") / "csv"
    folder.mkdir()
    script = Path(__file__).with_name("acts_files.py")
    subprocess.run([sys.executable, script, folder], check=True, cwd=folder.parent)
    return folder


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written, tmp_path / "csv")


def first_event(data):
    raw = require_raw(data, DataSettings())
    return next(raw.read(raw.inputs[0], DataSettings()))


def xyz(event):
    return heptrkx.Cartesian().features(*event.hits[:3])


def test_measurements_have_the_positions_particles_and_momenta_of_their_true_hits(folder):
    links = pd.read_csv(folder / f"{FIRST}-measurement-simhit-map.csv").set_index("measurement_id")
    event = first_event(folder)
    true = pd.read_csv(folder / f"{FIRST}-hits.csv").iloc[links.hit_id[event.hit_id]]
    assert len(true) == len(links) > 200
    np.testing.assert_allclose(xyz(event), true[["tx", "ty", "tz"]], atol=0.1)
    assert pd.factorize(event.particle_id)[0].tolist() == (
        true.groupby(PARTS, sort=False).ngroup().tolist()
    )
    pt = event.particles["pt"][event.particle_rows()]
    np.testing.assert_allclose(pt, np.hypot(true.tpx, true.tpy), rtol=0.1)


def test_local_coordinates_are_placed_where_acts_puts_them(folder):
    expected, path = xyz(first_event(folder)), folder / f"{FIRST}-measurements.csv"
    table = pd.read_csv(path, dtype=str)
    table.drop(columns=["global_x", "global_y", "global_z"]).to_csv(path, index=False)
    np.testing.assert_allclose(xyz(first_event(folder)), expected, atol=2e-3)
    (folder / "detectors.csv").unlink()
    with pytest.raises(heptrkx.InputError, match=f"^{path}: .*detectors.csv"):
        first_event(folder)


def test_graphs_are_built_from_them(folder, tmp_path):
    assert heptrkx.inspect(folder)["particles"] == 40
    built = heptrkx.build_graphs(folder, tmp_path / "s.h5", None, {"build.detector": "full"})
    assert built["graphs"] == 2
    assert built["efficiency"] > 0.95


def test_space_points(folder):
    (path,) = folder.glob(f"{FIRST}-spacepoint*")
    event, table = first_event(path), pd.read_csv(path)
    np.testing.assert_allclose(xyz(event), table[["x", "y", "z"]], atol=1e-6)
    assert event.particle_id is None


def test_truth_of_another_event_is_refused(folder):
    hits = folder / f"{FIRST}-hits.csv"
    pd.read_csv(hits, dtype=str)[::-1].to_csv(hits, index=False)
    with pytest.raises(heptrkx.InputError, match="not of one event and detector"):
        first_event(folder)
