"""ACTS's CSV files, as today's pyacts writes them."""

import shutil
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import heptrkx
from heptrkx.data.hits.acts_ids import layers_of
from heptrkx.data.hits.reading import require_raw
from heptrkx.settings.data import DataSettings
from tests.data.table_files import flat, jagged, write_tree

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
    return heptrkx.Cartesian().features(*event.hits.position)


def test_measurements_have_the_positions_particles_and_momenta_of_their_true_hits(folder):
    links = pd.read_csv(folder / f"{FIRST}-measurement-simhit-map.csv").set_index("measurement_id")
    event = first_event(folder)
    true = pd.read_csv(folder / f"{FIRST}-hits.csv").iloc[links.hit_id[event.hits.hit_id]]
    assert len(true) == len(links) > 200
    np.testing.assert_allclose(xyz(event), true[["tx", "ty", "tz"]], atol=0.1)
    assert pd.factorize(event.truth.particle_id)[0].tolist() == (
        true.groupby(PARTS, sort=False).ngroup().tolist()
    )
    pt = event.truth.particles["pt"][event.truth.particle_rows]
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
    assert event.truth is None


def test_truth_of_another_event_is_refused(folder):
    hits = folder / f"{FIRST}-hits.csv"
    pd.read_csv(hits, dtype=str)[::-1].to_csv(hits, index=False)
    with pytest.raises(heptrkx.InputError, match="not of one event and detector"):
        first_event(folder)


def test_measurements_without_clusters_are_placed_too(folder):
    expected, path = xyz(first_event(folder)), folder / f"{FIRST}-measurements.csv"
    table = pd.read_csv(path, dtype=str)
    table.loc[::2, ["global_x", "global_y", "global_z"]] = "nan"
    table.to_csv(path, index=False)
    np.testing.assert_allclose(xyz(first_event(folder)), expected, atol=2e-3)


def test_local_coordinates_go_by_the_sensors_bounds(tmp_path):
    turned = {f"rot_{x}{axis}": float(x + axis in ("yu", "zw")) for x in "xyz" for axis in "uvw"}
    sensors = {"geometry_id": [256, 512, 768], "bounds_type": [6, 3, 1], "bound_param0": 40.0}
    sensors |= {"cx": 0.0, "cy": 0.0, "cz": 600.0} | turned | {"rot_xv": -1.0}
    pd.DataFrame(sensors).to_csv(tmp_path / "detectors.csv", index=False)
    local = {"local0": [30.0, 50.0, 20 * np.pi], "local1": [4.0, np.pi / 2, 7.0]}
    pd.DataFrame(
        {"measurement_id": range(3), "geometry_id": sensors["geometry_id"]} | local
    ).to_csv(tmp_path / f"{FIRST}-measurements.csv", index=False)
    on_plane, on_disc, on_cylinder = [-4, 30, 600], [-50, 0, 600], [-40, 0, 607]
    np.testing.assert_allclose(
        xyz(first_event(tmp_path)), [on_plane, on_disc, on_cylinder], atol=1e-9
    )


def as_root(folder, target, packed):
    """The CSV files' content under the names of ACTS's ROOT writers, which pyacts lacks."""

    def every(kind):
        files = sorted(folder.glob(f"event?????????-{kind}.csv"))[::-1]  # as threads may end
        return pd.concat(pd.read_csv(x).assign(event_id=int(x.name[5:14])) for x in files)

    def ids_of(table, names):
        parts = [table[part].to_numpy(np.uint64) for part in PARTS]
        whole = sum(x << np.uint64(at) for x, at in zip(parts, (52, 40, 24, 16, 0), strict=True))
        return {names[0]: whole} if packed else dict(zip(names[1:], parts, strict=True))

    words = ("vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle")
    hits, measured = every("hits"), every("measurements").merge(every("measurement-simhit-map"))
    columns = flat(hits[["event_id", "tx", "ty", "tz", "tpx", "tpy", "tpz"]])
    sensors = layers_of(hits["geometry_id"].to_numpy(np.uint64))
    columns |= {"sensitive_id": sensors.pop("module_id")} | sensors
    columns |= ids_of(hits, ["particle_id", *(f"barcode_{x}" for x in words)])
    write_tree(target / "hits.root", columns)

    true = hits.assign(hit_id=hits.groupby("event_id").cumcount())[["event_id", "hit_id", *PARTS]]
    measured = measured.merge(true, how="left")
    sensors = layers_of(measured["geometry_id"].to_numpy(np.uint64))
    columns = {"event_nr": measured["event_id"], "surface_id": sensors.pop("module_id")} | sensors
    columns |= {f"rec_loc{at}": measured[f"local{at}"] for at in (0, 1)}
    columns |= {
        f"rec_g{axis}": measured[f"global_{axis}"].where(packed | (measured.index < 9))
        for axis in "xyz"
    }
    ids = ids_of(measured, ["particles", *(f"particles_{x}" for x in words)])
    lists = {name: ak.unflatten(values, np.ones(len(values), int)) for name, values in ids.items()}
    write_tree(target / "measurements.root", flat(pd.DataFrame(columns)) | lists, "measurements")

    particles = every("particles_simulated")
    particles = particles.assign(**ids_of(particles, ["particle_id", *words])).drop(columns=PARTS)
    write_tree(target / "particles_simulation.root", jagged(particles), "particles")
    shutil.copy(folder / "detectors.csv", target)


@pytest.mark.parametrize("packed", [True, False])
def test_root_files_give_what_the_csv_files_do(written, tmp_path, packed):
    as_root(written, tmp_path, packed)
    expected = first_event(written)
    for data in (tmp_path, tmp_path / "measurements.root"):
        event = first_event(data)
        assert event.hits.name == FIRST
        np.testing.assert_allclose(xyz(event), xyz(expected), atol=2e-3)
        np.testing.assert_array_equal(event.hits.layer, expected.hits.layer)
        np.testing.assert_array_equal(event.truth.particle_id, expected.truth.particle_id)
        np.testing.assert_allclose(event.truth.particles["pt"], expected.truth.particles["pt"])
    simulated, table = (
        first_event(tmp_path / "hits.root"),
        pd.read_csv(written / f"{FIRST}-hits.csv"),
    )
    np.testing.assert_allclose(xyz(simulated), table[["tx", "ty", "tz"]], atol=1e-9)
    assert set(simulated.truth.particle_id) == set(expected.truth.particle_id)
