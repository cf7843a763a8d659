"""The same hits and truth in every kind of table, and what names and columns say of them."""

import shutil

import numpy as np
import pandas as pd
import pytest

import heptrkx
from heptrkx import InputError
from heptrkx.data.hits.trackml_layers import layer_ids, layer_number
from heptrkx.data.track_files import event_number
from tests.data.table_files import WRITERS, flat, jagged, simulated_tables, write_tree, written
from tests.support import peak_of_reading, read_raw, suggested


@pytest.fixture(scope="module")
def tables(raw_events):
    return simulated_tables(raw_events)


@pytest.fixture(scope="module")
def expected(raw_events):
    return read_raw(raw_events)


def assert_same_events(found, expected):
    assert [event_number(x.hits.name) for x in found] == [
        9000 + 3 * at for at in range(len(expected))
    ]
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one.hits.position, other.hits.position, atol=1e-9)
        np.testing.assert_array_equal(one.hits.layer, other.hits.layer)
        np.testing.assert_array_equal(one.truth.particle_id, other.truth.particle_id)
        np.testing.assert_allclose(one.truth.weight, other.truth.weight)
        mine, theirs = one.truth.particle_rows, other.truth.particle_rows
        for name in ("pt", "eta", "vr", "vz", "q"):
            np.testing.assert_allclose(
                one.truth.particles[name][mine[mine >= 0]],
                other.truth.particles[name][theirs[theirs >= 0]],
            )


@pytest.mark.parametrize("kind", WRITERS)
def test_truth_on_the_rows_or_in_a_table_beside_them(tables, expected, tmp_path, kind):
    hits, particles = tables
    written(kind, tmp_path, hits.merge(particles, how="left"), "joined")
    assert_same_events(read_raw(tmp_path), expected)
    (folder := tmp_path / "apart").mkdir()
    path = written(kind, folder, hits)
    written(kind, folder, particles[::-1], "particles")
    for data in (folder, path):
        assert_same_events(found := read_raw(data), expected)
    assert sum(len(event.truth.particles["pt"]) for event in found) == len(particles)


def test_truth_under_other_names_in_mev_in_a_second_tree(tables, expected, tmp_path):
    hits, particles = (table.rename(columns={"particle_id": "mc"}) for table in tables)
    in_mev = {f"P{axis}": 1000 * particles.pop(f"p{axis}") for axis in "xyz"}
    write_tree(tmp_path / "f.root", jagged(hits), "ana/clusters")
    write_tree(tmp_path / "f.root", jagged(particles.assign(**in_mev)), "ana/particles")
    assert_same_events(read_raw(tmp_path, columns={"particle_id": "mc"}), expected)
    told = read_raw(tmp_path, columns={"particle_id": "mc"}, units={"momentum": "GeV"})
    assert told[0].truth.particles["pt"] == pytest.approx(1000 * expected[0].truth.particles["pt"])


def test_trackmls_files_in_mev(raw_events, expected, tmp_path):
    for path in raw_events.glob("event000000000-*"):
        table = pd.read_csv(path)
        table[table.columns.intersection(["px", "py", "pz"])] *= 1000
        table.to_csv(tmp_path / path.name, index=False)
    assert read_raw(tmp_path)[0].truth.particles["pt"] == pytest.approx(
        expected[0].truth.particles["pt"]
    )


def test_r_and_phi_in_place_of_x_and_y(tables, expected, tmp_path):
    hits = tables[0].merge(tables[1], how="left")
    point = hits.pop("x") + 1j * hits.pop("y")
    hits = hits.assign(r=np.abs(point), phi=np.angle(point) % (2 * np.pi))
    assert_same_events(read_raw(written("csv", tmp_path, hits)), expected)
    with pytest.raises(InputError, match="must be in radians"):
        read_raw(written("csv", tmp_path, hits.assign(phi=np.degrees(hits["phi"]))))


def test_which_tree_is_asked_and_a_damaged_file_is_named(tables, tmp_path):
    for name, rows in (("a/first", 10), ("second", 20)):
        write_tree(path := tmp_path / "f.root", flat(tables[0][:rows]), name)
    with pytest.raises(InputError, match="several trees; it has a/first, second") as refusal:
        heptrkx.inspect(path)
    assert heptrkx.inspect(path, None, suggested(refusal.value))["hits"] == 10
    assert heptrkx.inspect(path, None, {"data.tree": "second"})["hits"] == 20
    with pytest.raises(InputError, match="has no tree third"):
        heptrkx.inspect(path, None, {"data.tree": "third"})
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match=r"f\.root: is damaged, or not a ROOT file"):
        heptrkx.inspect(path, None, {"data.tree": "second"})


def test_entries_are_numbered_and_never_merged(tables, tmp_path):
    columns = jagged(tables[0])
    write_tree(tmp_path / "a.root", {k: v for k, v in columns.items() if k != "event_id"})
    assert [event_number(x.hits.name) for x in read_raw(tmp_path / "a.root")] == [0, 1, 2, 3, 4]
    write_tree(tmp_path / "b.root", columns | {"event_id": np.array([4, 5, 4, 6, 7])})
    with pytest.raises(InputError, match="entries 0 and 2 both have the event id 4"):
        read_raw(tmp_path / "b.root")
    two_runs = tables[0].drop(columns="hit_id").eval("run = event_id").assign(event_id=1)
    with pytest.raises(InputError, match="has hits of runs 9000 and 9003"):
        read_raw(written("flat.parquet", tmp_path, two_runs))


@pytest.mark.parametrize("arrange", [flat, jagged])
def test_memory_is_flat_in_the_events_of_a_root_file(tmp_path, arrange):
    def peak(events):
        rows = np.arange(events * 30_000)
        table = pd.DataFrame({"event_id": rows // 30_000} | dict.fromkeys("xyz", rows % 99 + 50.0))
        entries = 30_000 if arrange is flat else 1
        write_tree(path := tmp_path / f"{events}.root", arrange(table), entries=entries)
        return peak_of_reading(path, len(rows))

    assert peak(100) < 1.25 * peak(20)


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("event000009001-event_1", 9001),
        ("event-00000005-shard3", -5),
        ("run12_evt_40", 40),
        ("data21000", 21000),
        ("hits", None),
    ],
)
def test_the_id_in_a_name(name, number):
    assert event_number(name) == number


def test_an_ambiguous_name_is_refused():
    with pytest.raises(InputError, match="run7_1002 has several numbers"):
        event_number("run7_1002")


def test_the_content_decides_the_format_and_the_ids(faults, raw_events, tmp_path):
    events = read_raw(faults / "event-ids-in-a-column")
    assert [event_number(event.hits.name) for event in events] == [9001, 9002]
    assert [len(x.hits.hit_id) for x in read_raw(faults / "named-like-trackml")] == [400] * 3
    for path in raw_events.glob("event000000001-*"):
        pd.read_csv(path).assign(event_id=77).to_csv(tmp_path / path.name, index=False)
    assert [event_number(event.hits.name) for event in read_raw(tmp_path)] == [77]
    with pytest.raises(InputError, match=r"appears more than once.*data\.columns\.event_id=NAME"):
        read_raw(faults / "event-column-hint")


def test_events_in_a_column_of_another_name_are_not_merged(tables, tmp_path):
    hits = tables[0].drop(columns=["hit_id", "particle_id"]).rename(columns={"event_id": "spill"})
    for kind in ("csv", "flat.root"):
        with pytest.raises(InputError, match=r"data\.columns\.event_id=spill"):
            read_raw(written(kind, tmp_path, hits))


@pytest.mark.parametrize(
    "label",
    [
        lambda hits: hits["volume_id"],
        lambda hits: hits["layer_id"],
        lambda hits: hits["particle_id"],
        lambda hits: 1 * (hits["particle_id"] == 0),
        lambda hits: hits["x"] // 50,
        lambda hits: np.hypot(hits["x"], hits["y"]) // 20,
    ],
)
def test_a_sorted_column_of_something_else_is_not_taken_for_events(tables, tmp_path, label):
    hits = tables[0].query("event_id == 9000").drop(columns="event_id")
    path = written("csv", tmp_path, hits.assign(other=label(hits)).sort_values("other"))
    assert [len(event.hits.hit_id) for event in read_raw(path)] == [len(hits)]


def test_noise_is_the_same_in_lists_as_in_rows(faults):
    lists, rows = (read_raw(faults / f"list-parquet-noise/{x}.parquet") for x in ("lists", "flat"))
    assert [(x.truth.particle_id == -1).sum() for x in lists] == [15, 15]
    np.testing.assert_array_equal(*([x.truth.particle_id for x in each] for each in (lists, rows)))


def test_noise_under_another_id_is_no_particle(tables, tmp_path):
    hits = tables[0].copy()
    hits.loc[::5, "particle_id"] = 999_999
    with pytest.raises(InputError, match="particle 999999 has") as refusal:
        read_raw(written("csv", tmp_path, hits))
    assert suggested(refusal.value) == {"data.noise_id": 999_999}


def test_collidermls_download_and_acts_parquet(faults):
    (hits,) = faults.glob("colliderml-download-layout/*/*hits/*/*")
    assert all(np.isfinite(event.truth.particles["pt"]).all() for event in read_raw(hits))
    table = pd.read_parquet(path := faults / "acts-parquet-undigitised/tracker_hits.parquet")
    unmeasured = np.isnan(np.concatenate(table["x"]))
    found = heptrkx.inspect(path)
    assert (found["hits"], found["hits_without_position"]) == (
        (~unmeasured).sum(),
        unmeasured.sum(),
    )
    assert found["noise_hits"] == 0, "ACTS counts its particles from 0"
    first = read_raw(path)[0]
    assert first.hits.hit_id.tolist() == np.flatnonzero(~np.isnan(table["x"][0])).tolist()


def test_acts_hits_by_name_with_their_columns(faults):
    (path,) = faults.glob("acts-simhits-local-measurements/*-hits.csv")
    (event,) = read_raw(path, columns={axis: f"t{axis}" for axis in "xyz"})
    assert event.hits.z.tolist() == pd.read_csv(path)["tz"].tolist()


@pytest.mark.parametrize("ids", [(0, 12002), (-3, -1), (20_000, 7), (0, 2**40 - 100)])
def test_a_layers_number_gives_its_ids_back(ids):
    assert layer_number(*ids) >= 0
    assert layer_ids(layer_number(*ids)) == ids


@pytest.mark.parametrize("renumber", [lambda x: x + 12_000, lambda x: -x, lambda x: x * 2**56])
def test_any_layer_ids_give_the_same_graphs(tables, tmp_path, renumber):
    built = []
    for at, ids in enumerate((tables[0]["layer_id"], renumber(tables[0]["layer_id"]))):
        path = written("flat.parquet", tmp_path, tables[0].assign(layer_id=ids), f"t{at}")
        found = heptrkx.build_graphs(
            path, tmp_path / f"{at}.h5", None, {"build.layer_pairs": "learn"}
        )
        built.append([found[key] for key in ("edges", "efficiency", "unpaired_share")])
    assert built[0] == built[1]
    again = {"build.layer_pairs": found["layer_pairs"]}
    assert heptrkx.build_graphs(path, tmp_path / "again.h5", None, again)["edges"] == built[0][0]


def test_truth_without_weights_gets_those_of_the_challenge(real_data, tmp_path):
    folder = shutil.copytree(
        real_data / "raw/reduced", tmp_path / "raw", copy_function=shutil.copyfile
    )
    (official,) = read_raw(folder)
    (path,) = folder.glob("*-truth.csv.gz")
    pd.read_csv(path).drop(columns="weight").to_csv(path, index=False)
    (ours,) = read_raw(folder)
    assert ours.truth.weight.sum() == pytest.approx(1)
    scale = np.median(
        official.truth.weight[ours.truth.weight > 0] / ours.truth.weight[ours.truth.weight > 0]
    )
    assert np.isclose(scale * ours.truth.weight, official.truth.weight, rtol=0.01).mean() > 0.9


def test_the_challenges_rule_by_hand(tmp_path):
    radii = [*range(100, 1000, 100), 100, 200, 300, 400, 500, 100, 200, 300]
    ids, pt = [1] * 9 + [2] * 5 + [3] * 3, [4.0] * 9 + [0.3] * 5 + [2.0] * 3
    table = pd.DataFrame({"x": radii, "y": 0.0, "z": radii, "particle_id": ids, "pt": pt})
    (event,) = read_raw(written("csv", tmp_path, table))
    stiff, soft = np.array([10, 8, 6, 5, 3, 3, 3, 5, 6]) / 49, np.array([10, 6, 3, 3, 6]) / 28
    assert event.truth.weight == pytest.approx(np.concatenate([stiff, 0.2 * soft, [0] * 3]) / 1.2)
