"""The pretrained model, from raw hits to tracks: on a real event, without truth, on odd ones."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import heptrkx
from benchmarks.pixel_benchmark import all_tracks, figures, outcomes, read, reported_half
from heptrkx.reporting.headline import headline
from heptrkx.system.pretrained import FOLDER
from tests.data.table_files import WRITERS, simulated_tables, written
from tests.support import command, launch

pytestmark = [pytest.mark.slow, pytest.mark.cpu]

MODEL = "pretrained:trackml-pixel"
RADII = (32.0, 72.0, 116.0, 172.0)


def reconstructed(data, folder, **overrides):
    heptrkx.reconstruct(MODEL, data, folder / "tracks.csv", overrides=overrides)
    return pd.read_csv(folder / "tracks.csv")


@pytest.fixture(scope="module")
def real_tracks(hits_file, tmp_path_factory):
    return reconstructed(hits_file.parent, tmp_path_factory.mktemp("real"))


def helix(phi, cot=0.3, bend=2e-4):
    r = np.array(RADII)
    turn = np.arcsin(bend * r)
    place = r * np.exp(1j * (phi + turn))
    columns = {"x": place.real, "y": place.imag, "z": 10 + cot * turn / bend}
    return pd.DataFrame(columns | {"volume_id": 8, "layer_id": [2, 4, 6, 8], "module_id": 5})


def save(folder, *events):
    (folder / "raw").mkdir()
    for number, table in enumerate(events):
        table = table.assign(hit_id=np.arange(len(table)) + 1)
        table.to_csv(folder / f"raw/event{number:09d}-hits.csv", index=False)
    return folder / "raw"


@pytest.mark.parametrize("name", ["trackml-pixel", "trackml-full"])
def test_the_model_is_small_and_names_no_machine(name):
    files = [path for path in (FOLDER / name).rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 2_000_000
    texts = [path.read_text() for path in files if path.suffix != ".npz"]
    assert {x for text in texts for x in re.findall(r"[ \"](/\w[\w/]*)", text)} == {"/dev/shm"}


def test_it_meets_the_benchmark_on_the_half_that_tuned_nothing(hits_file, real_tracks):
    assert real_tracks["hit_id"].tolist() == read(hits_file, "hits")["hit_id"].tolist()
    assert set(real_tracks["event_id"]) == {21000}
    found = figures(reported_half(outcomes(hits_file, real_tracks)))
    assert found.efficiency >= 0.975 and found.prompt >= 0.99 and found.fake_rate <= 0.009


def test_evaluate_scores_the_same_tracks_as_an_independent_scorer(hits_file, tmp_path):
    poorly = {"data.cells": False, "tracks.score_cut": 0.02}  # so that there are fakes to count
    table = reconstructed(hits_file.parent, tmp_path, **poorly)
    wanted, fakes = figures(outcomes(hits_file, table)), all_tracks(hits_file, table)["fake"]
    tracks = heptrkx.evaluate(MODEL, hits_file.parent, overrides=poorly)["tracks"]
    assert (tracks["candidates"], tracks["fake_rate"]) == (len(fakes), pytest.approx(fakes.mean()))
    poorly["tracks.scored"] = "targets"
    tracks = (metrics := heptrkx.evaluate(MODEL, hits_file.parent, overrides=poorly))["tracks"]
    assert dict(headline(metrics))["track fake rate"] == f"{fakes.mean():.4f}"
    assert wanted.fake_rate > 0.001
    assert tracks["particles"] == wanted.targets == 1564
    found = tracks["efficiency"], tracks["fake_rate"], tracks["perfect"]["efficiency"]
    assert found == pytest.approx((wanted.efficiency, wanted.fake_rate, wanted.perfect))
    assert tracks["stages"][-1]["prompt_efficiency"] == pytest.approx(wanted.prompt)


def test_neither_truth_nor_ids_nor_order_play_any_part(hits_file, real_tracks, tmp_path):
    hits, cells = (read(hits_file, kind) for kind in ("hits", "cells"))
    new_id = pd.Series(np.random.default_rng(0).permutation(len(hits)) * 3, hits["hit_id"])
    for kind, table in (("hits", hits), ("cells", cells)):
        table = table.assign(hit_id=table["hit_id"].map(new_id)).sample(frac=1, random_state=1)
        table.to_csv(tmp_path / f"event7-{kind}.csv", index=False)
    found = reconstructed(tmp_path / "event7-hits.csv", tmp_path).set_index("hit_id")["track_id"]
    assert found[real_tracks["hit_id"].map(new_id)].tolist() == real_tracks["track_id"].tolist()


def test_the_whole_detector_without_truth_ids_or_order(hits_file, tmp_path):
    hits, cells = (read(hits_file, kind) for kind in ("hits", "cells"))
    for kind, table in (("hits", hits), ("cells", cells)):
        table = table.assign(hit_id=10**6 - table["hit_id"]).sample(frac=1, random_state=1)
        table.to_csv(tmp_path / f"event7-{kind}.csv", index=False)
    heptrkx.reconstruct("pretrained:trackml-full", tmp_path / "event7-hits.csv", tmp_path / "t.csv")
    tracks = pd.read_csv(tmp_path / "t.csv").eval("hit_id = 1000000 - hit_id")
    targets = outcomes(hits_file, tracks, whole=True)
    found, every = figures(reported_half(targets)), figures(targets)
    assert found.efficiency >= 0.95 and found.fake_rate <= 0.01
    stiff = {"tracks.particle_min_pt": 1}  # the strips of this event have no truth for the others
    ours = heptrkx.evaluate("pretrained:trackml-full", hits_file.parent, overrides=stiff)["tracks"]
    assert (ours["particles"], ours["efficiency"]) == (every.targets, every.efficiency)


def test_truth_files_are_not_even_opened(tmp_path):
    raw = save(tmp_path, helix(1.0))
    for kind in ("truth", "particles"):
        (raw / f"event000000000-{kind}.csv").write_bytes(b"\0damaged")
    assert reconstructed(raw, tmp_path)["track_id"].tolist() == [1] * 4


@pytest.mark.parametrize("truth", [-1, "", "muon"])
def test_nor_is_a_column_of_truth(tmp_path, truth):
    helix(1.0).assign(particle_id=truth, pt=truth).to_csv(tmp_path / "hits.csv", index=False)
    assert reconstructed(tmp_path / "hits.csv", tmp_path)["track_id"].tolist() == [1] * 4


def test_every_kind_of_table_gives_the_same_tracks_and_figures(raw_events, tmp_path):
    hits, particles = simulated_tables(raw_events)
    table = hits.merge(particles, how="left")
    wanted, tracks = heptrkx.evaluate(MODEL, table), reconstructed(table, tmp_path)
    assert len(wanted["track_bins"]["pt"]) > 3 and wanted["tracks"]["efficiency"] > 0.5
    assert tracks["event_id"].unique().tolist() == [9000, 9003, 9006, 9009, 9012]
    for kind in list(WRITERS)[:5]:
        path = written(kind, tmp_path, table)
        assert heptrkx.evaluate(MODEL, path) == wanted, kind
        pd.testing.assert_frame_equal(reconstructed(path, tmp_path), tracks)


def test_shards_keep_their_events_ids_and_the_output_is_what_its_name_says(tmp_path):
    for shard in (1, 2):
        events = [helix(phi).assign(event_id=10 * shard + phi) for phi in (0, 1)]
        pd.concat(events).to_csv(tmp_path / f"event_{shard}.csv", index=False)
    for _ in range(2):
        heptrkx.reconstruct(MODEL, tmp_path / "event_*", packed := tmp_path / "t.csv.gz")
    assert pd.read_csv(packed, compression="gzip")["event_id"].unique().tolist() == [10, 11, 20, 21]
    with pytest.raises(heptrkx.InputError, match=r"cannot be written as \.xlsx"):
        heptrkx.reconstruct(MODEL, tmp_path / "event_*", tmp_path / "t.xlsx")


def test_a_small_event_is_not_written_to_a_store_to_be_checked(tmp_path, monkeypatch):
    """That took several times as long as reconstructing it."""
    monkeypatch.delattr("heptrkx.inference.run_chain.as_dataset")
    assert reconstructed(save(tmp_path, helix(1.0), helix(2.0)), tmp_path)["track_id"].all()


def test_a_tight_budget_means_sectors_and_the_same_tracks(hits_file, real_tracks, tmp_path, caplog):
    found = reconstructed(hits_file.parent, tmp_path, **{"runtime.memory_budget": "900MB"})
    assert "scored in sectors" in caplog.text and "the process may take up to" in caplog.text
    pd.testing.assert_frame_equal(found, real_tracks)


def test_odd_events(tmp_path):
    track = helix(1.0)
    on_beam = track.assign(x=0.0, y=0.0)
    events = [
        (track[:0], []),
        (track[:1], [0]),
        (on_beam[:1].assign(z=0.0), [0]),
        (pd.concat([on_beam] * 10), [0] * 40),
        (pd.concat([track, on_beam]), [1] * 4 + [0] * 4),
        (pd.concat([track] * 300), [1] * 1200),
        (pd.concat([track[:2]] * 2), [0] * 4),
        (helix(np.pi - 0.018), [1] * 4),
        (helix(0.018 - np.pi, bend=-2e-4), [1] * 4),
        (helix(np.pi, bend=1e-9).assign(y=[0.0, -0.0, 0.0, -0.0]), [1] * 4),
        (helix(2.0).drop(index=1), [1] * 3),  # it skips a layer
        (track.assign(volume_id=13, x=track["x"] * 5)[:1], [0]),
    ]
    result = heptrkx.reconstruct(MODEL, save(tmp_path, *(x for x, _ in events)), tmp_path / "t.csv")
    assert (result["events"], result["tracks"]) == (len(events), 6)
    found = pd.read_csv(tmp_path / "t.csv")
    for number, (_, wanted) in enumerate(events):
        assert found["track_id"][found["event_id"] == number].tolist() == wanted, number


@pytest.mark.parametrize("track", [helix(0.0, cot=0).assign(z=0.0), helix(1.0, cot=-2.5)])
def test_one_track_alone_draws_no_complaint(tmp_path, caplog, track):
    assert reconstructed(save(tmp_path, track), tmp_path)["track_id"].tolist() == [1] * 4
    assert "WARNING" not in caplog.text


def test_turning_an_event_about_the_beam_changes_hardly_a_track(hits_file, real_tracks, tmp_path):
    hits = read(hits_file, "hits")
    hits.assign(x=-hits["x"], y=-hits["y"]).to_csv(tmp_path / "e-hits.csv", index=False)
    shutil.copy(str(hits_file).replace("-hits", "-cells"), tmp_path / "e-cells.csv.gz")
    turned, usual = (
        set(tracks[tracks["track_id"] > 0].groupby("track_id")["hit_id"].agg(tuple))
        for tracks in (reconstructed(tmp_path / "e-hits.csv", tmp_path), real_tracks)
    )
    # The coil is off centre, so the turned event is in a slightly different field.
    assert len(turned ^ usual) < 0.02 * len(usual)


def test_a_table_without_ids_in_other_units(tmp_path, capsys):
    table = pd.concat([helix(0.5).assign(event=12), helix(2.0).assign(event=3)])
    table[["x", "y", "z"]] /= 10
    table.to_csv(tmp_path / "hits.csv", index=False, sep=";")
    line = ["reconstruct", MODEL, "--data", tmp_path / "hits.csv", "-o", tmp_path / "out.csv"]
    line += ["--set", "data.columns.event_id=event"]
    status, _, error = command(capsys, *line)
    assert status == 2 and "data.units.length=cm" in error
    assert not (tmp_path / "out.csv").exists()
    status, shown, _ = command(capsys, *line, "--set", "data.units.length=cm", "--json")
    assert json.loads(shown).keys() >= {"events", "tracks", "seconds_per_event"}
    rows = [f"{event},{hit},1" for event in (3, 12) for hit in range(4)]
    assert (tmp_path / "out.csv").read_text().split() == ["event_id,hit_id,track_id", *rows]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda t: t.assign(x=t["x"] * 1.6, y=t["y"] * 1.6),
            "not where the layers were in training",
        ),
        (
            lambda t: t.assign(volume_id=3, x=t["x"] * 7, y=t["y"] * 7),
            "100% of its 40 hits are on none of the layers",
        ),
        (lambda t: t[["x", "y", "z"]], "have no layer ids"),
    ],
)
def test_hits_of_another_detector_are_refused(tmp_path, change, cause):
    change(pd.concat(map(helix, np.arange(10) / 2))).to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(heptrkx.InputError, match=rf"other\.csv: .*{cause}"):
        reconstructed(tmp_path / "other.csv", tmp_path)


def test_cells_in_other_units_go_unused_with_a_warning(hits_file, real_data, tmp_path, caplog):
    cells = read(hits_file, "cells")
    cells.assign(value=cells["value"] * 1000).to_csv(tmp_path / "e-cells.csv", index=False)
    found = reconstructed(shutil.copy(hits_file, tmp_path / "e-hits.csv.gz"), tmp_path)
    assert "e: the cells' values are unlike those of training" in caplog.text
    without = reconstructed(real_data / "raw/full-no-truth", tmp_path)
    assert "there are no cells" in caplog.text
    assert found["track_id"].equals(without["track_id"])


def test_bad_input_and_outputs(tmp_path, events):
    raw = save(tmp_path, helix(1.0), helix(2.0), helix(3.0))
    with pytest.raises(heptrkx.InputError, match="no such model; the package has pretrained:"):
        heptrkx.reconstruct("pretrained:atlas", raw, tmp_path / "tracks.csv")
    with pytest.raises(heptrkx.InputError, match="For graphs there is `heptrkx predict`"):
        reconstructed(events, tmp_path)
    with pytest.raises(heptrkx.InputError, match="exists, and is not a submission"):
        heptrkx.reconstruct(MODEL, raw, raw / "event000000000-hits.csv")
    with pytest.raises(heptrkx.InputError, match="has no truth to be measured against"):
        heptrkx.evaluate(MODEL, raw)
    earlier = reconstructed(raw, tmp_path)
    (raw / "event000000001-hits.csv").write_text("hit_id,x,y,z,volume_id,layer_id\n1,nan,0,0,8,2\n")
    with pytest.raises(heptrkx.InputError, match=r"event000000001-hits\.csv"):
        reconstructed(raw, tmp_path)
    assert pd.read_csv(tmp_path / "tracks.csv").equals(earlier)
    assert set(reconstructed(raw, tmp_path, **{"data.skip_bad": True})["event_id"]) == {0, 2}
    (raw / "event000000001-hits.csv").unlink()
    shutil.copy(raw / "event000000002-hits.csv", raw / "run2_event2-hits.csv")
    with pytest.raises(heptrkx.InputError, match="would both have the event_id 2"):
        reconstructed(raw, tmp_path)


@pytest.mark.extended
def test_ranks_share_the_events_to_the_same_result(raw_events, tmp_path):
    hits = [pd.read_csv(path) for path in sorted(raw_events.glob("*-hits.csv"))]
    table = pd.concat(each.assign(event_id=at) for at, each in enumerate(hits))
    table.to_csv(tmp_path / "table.csv", index=False)
    script = f"""
import json, heptrkx
for data, name in (({str(raw_events)!r}, "files"), ({str(tmp_path / "table.csv")!r}, "one")):
    assert heptrkx.reconstruct({MODEL!r}, data, {str(tmp_path)!r} + f"/{{name}}.csv")["ranks"] == 2
print("RESULT", json.dumps(heptrkx.evaluate({MODEL!r}, {str(raw_events)!r})["tracks"]["stages"]))
"""
    (tmp_path / "script.py").write_text(script)
    statuses, output = launch("horovod", [tmp_path / "script.py"])
    assert statuses == [0], output
    alone = reconstructed(raw_events, tmp_path)
    for name in ("files", "one"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"{name}.csv"), alone)
    assert json.dumps(heptrkx.evaluate(MODEL, raw_events)["tracks"]["stages"]) in output
