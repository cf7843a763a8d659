"""Settings that are left open are settled in one place, however they were given, and well."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import heptrkx
from tests.support import last_checkpoint, small_raw_run, suggested

pytestmark = [pytest.mark.slow, pytest.mark.cpu]

OVERLAPS = {"simulation.overlaps": 0.3}
BRIEFLY = {"train.max_steps": 2}


def nested(settings):
    tree = {}
    for key, value in settings.items():
        section, name = key.split(".")
        tree.setdefault(section, {})[name] = value
    return tree


def saved(run):
    return heptrkx.load_config(Path(run, "config.yaml"))


@pytest.mark.parametrize(
    ("simulated", "method", "builder"),
    [
        ({"overrides": OVERLAPS}, "following", "claims"),
        ({"generator": "telescope"}, "learned", "claims"),
    ],
    ids=["barrel", "telescope"],
)
def test_the_data_alone_gives_good_tracks(
    tmp_path, monkeypatch, caplog, simulated, method, builder
):
    monkeypatch.chdir(tmp_path)
    for seed, (name, events) in enumerate((("raw", 6), ("unseen", 2))):
        heptrkx.simulate(name, events, 200, seed, raw=True, **simulated)
    run = heptrkx.train(None, ["data.train=raw"])["dir"]
    assert f"chosen from the hits: build.method={method}" in caplog.text
    assert "WARNING" not in caplog.text
    tracks = heptrkx.evaluate(run, "unseen")["tracks"]
    assert (saved(run).build.method, tracks["builder"]) == (method, builder)
    assert tracks["efficiency"] > 0.97 and tracks["fake_rate"] < 0.03
    assert heptrkx.train(None, ["data.train=raw"])["dir"] == run


@pytest.fixture(scope="module")
def settings(raw_events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from_a_dict") / "run"
    return small_raw_run(raw_events, folder) | BRIEFLY | {"build.filter_steps": 20}


@pytest.fixture(scope="module")
def trained(settings):
    return Path(heptrkx.train(nested(settings))["dir"])


@pytest.mark.parametrize("form", ["yaml", "Config", "config.yaml"])
def test_every_form_of_the_settings_gives_the_same_run(settings, trained, tmp_path, form):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(nested(settings)))
    source = {
        "yaml": tmp_path / "mine.yaml",
        "Config": heptrkx.Config(**nested(settings)),
        "config.yaml": trained / "config.yaml",
    }[form]
    heptrkx.train(source, {"output.dir": tmp_path / "run"})
    own, theirs = (saved(x).model_dump(exclude={"output"}) for x in (tmp_path / "run", trained))
    assert own == theirs
    assert (own["tracks"]["builder"], own["build"]["pt_target"]) == ("layers", 0.9)
    np.testing.assert_equal(last_checkpoint(tmp_path / "run"), last_checkpoint(trained))


def test_a_run_on_graphs_is_fine_tuned_by_its_name(small, events, tmp_path):
    source = heptrkx.train(None, small | {"model.reversible": True, "tracks.min_hits": 4})["dir"]
    own = {"data.train": events, "train.init_from": source, "output.dir": tmp_path / "tuned"}
    tuned = saved(heptrkx.train(None, own | BRIEFLY)["dir"])
    assert (tuned.model, tuned.tracks) == (saved(source).model, saved(source).tracks)
    assert tuned.train.learning_rate < saved(source).train.learning_rate / 10


def windows_of(run):
    return json.loads(Path(run, "construction.json").read_text())["windows"][0]["limits"]


def test_fine_tuning_keeps_only_windows_that_still_suit(trained, raw_events, tmp_path, caplog):
    def tuned(name, more):
        own = {"data.train": raw_events, "train.init_from": trained, "output.dir": tmp_path / name}
        return heptrkx.train(None, own | BRIEFLY | more)["dir"]

    same = tuned("same", {})
    assert (saved(same).model, saved(same).build) == (saved(trained).model, saved(trained).build)
    assert windows_of(same) == windows_of(trained)
    softer = tuned("softer", {"build.pt_target": 0.45})
    assert windows_of(softer)["bend"] > 1.5 * windows_of(trained)["bend"]

    moved = tmp_path / "moved"
    moved.mkdir()
    for path in raw_events.iterdir():
        table = pd.read_csv(path)
        if "z" in table:  # as if the collisions were further along the beam
            table["z"] += 150 * (table["volume_id"] == 8)
        table.to_csv(moved / path.name, index=False)
    assert windows_of(tuned("wider", {"data.train": moved}))["z0"] > windows_of(trained)["z0"] + 50
    assert "of the true triplets, so they are fitted again" in caplog.text


@pytest.mark.parametrize(
    ("method", "key"), [("learned", "filter_cut"), ("triplets", "z0_max"), ("cuts", "filter_steps")]
)
def test_a_key_of_another_method_is_refused(method, key):
    value = 0.5 if key == "filter_cut" else 7
    with pytest.raises(heptrkx.InputError, match=rf"build\.{key}.* no effect"):
        heptrkx.load_config({"build": {"method": method, key: value}})


def test_the_originals_yaml_has_our_sections_too(tmp_path):
    tree = {"gnn_training": {"tfrec_dir_local": "records"}, "tracks": {"min_hits": 5}}
    (tmp_path / "theirs.yaml").write_text(yaml.safe_dump(tree))
    assert heptrkx.load_config(tmp_path / "theirs.yaml").tracks.min_hits == 5


def test_a_run_on_other_peoples_graphs_takes_hits_once_build_says_how(small, raw_events, tmp_path):
    heptrkx.build_graphs(raw_events, tmp_path / "ours.h5")
    frame = heptrkx.Coordinates(2, 0, 1, 1.0, 1.0, 1.0)
    theirs = [
        heptrkx.EventGraph(
            x.coordinates.of(x.nodes).T[:, [1, 2, 0]],
            x.senders,
            x.receivers,
            x.labels,
            coordinates=frame,
        )
        for x in heptrkx.read_graphs(tmp_path / "ours.h5")
    ]
    heptrkx.convert(theirs, tmp_path / "theirs.h5")
    run = heptrkx.train(None, small | {"data.train": tmp_path / "theirs.h5"})["dir"]
    with pytest.raises(heptrkx.InputError, match="how its training graphs were built") as refusal:
        heptrkx.evaluate(run, raw_events)
    on_hits = heptrkx.evaluate(run, raw_events, overrides=suggested(refusal.value))
    on_graphs = heptrkx.evaluate(run, tmp_path / "theirs.h5")
    assert on_hits["edges"] == on_graphs["edges"]
    assert on_hits["loss"] == pytest.approx(on_graphs["loss"], rel=1e-4)
