"""Early stopping, averaging, augmentation, weights by pT, fine-tuning, and the fitted cut."""

import dataclasses

import numpy as np
import pytest

import heptrkx
from heptrkx.event.geometry import wrap
from heptrkx.loading.augmentation import Augmentation
from heptrkx.runs.folder import RunFolder
from tests.support import last_checkpoint, losses, metrics, random_graph, train_until

pytestmark = pytest.mark.cpu


def test_patience_ends_a_run_that_gets_worse_and_more_of_it_resumes(
    small, events, tmp_path, caplog
):
    opposite = [dataclasses.replace(x, labels=~x.labels) for x in heptrkx.read_graphs(events)]
    heptrkx.convert(opposite, tmp_path / "opposite.h5")
    small |= {"data.valid": tmp_path / "opposite.h5", "train.validate_epochs": 1}
    small |= {"train.max_steps": 200, "train.patience": 2}
    summary = heptrkx.train(None, small)
    assert (summary["finished"], summary["stopped_early"]) == (True, True)
    assert summary["steps"] == summary["best"]["step"] + 2 * 4
    for which, key in ((None, "best"), ("latest", "valid")):
        options = {"checkpoint": which, "overrides": {"data.attributes.particle_id": False}}
        found = heptrkx.evaluate(summary["dir"], small["data.valid"], **options)
        assert found["loss"] == pytest.approx(summary[key]["loss"], rel=1e-5)
    assert heptrkx.train(None, small) == summary
    assert "has finished already" in caplog.text
    assert heptrkx.train(None, small | {"train.patience": 3})["steps"] == summary["steps"] + 4


def test_the_average_is_saved_and_validated_but_not_trained_on(
    small, events, tmp_path, monkeypatch
):
    small |= {"train.max_steps": 12, "train.validate_epochs": 1}
    every = {"output.checkpoint_steps": 1, "output.keep_checkpoints": 12, "train.average_steps": 1}
    heptrkx.train(None, small | every | {"output.dir": tmp_path / "plain"})
    mean = 0
    for step, path in enumerate(sorted(tmp_path.glob("plain/checkpoints/step-*")), 1):
        mean += max(1 / 2, 9 / (step + 8)) * (np.load(path)["weights/score/w2"] - mean)
    train_until(6, small | {"train.average_steps": 2}, monkeypatch)
    summary = heptrkx.train(None, small | {"train.average_steps": 2})
    assert losses(summary["dir"]) == losses(tmp_path / "plain")
    np.testing.assert_allclose(last_checkpoint(summary["dir"])["weights/score/w2"], mean, 1e-5)
    assert summary["valid"]["loss"] == heptrkx.evaluate(summary["dir"], events)["loss"]
    assert summary["valid"] != metrics(tmp_path / "plain")[-1]["valid"]


@pytest.mark.parametrize(("optimiser", "steps"), [("shampoo", 100), ("adam", None)])
def test_only_shampoo_is_averaged_by_default(small, optimiser, steps):
    folder = heptrkx.train(None, small | {"train.optimiser": optimiser})["dir"]
    assert heptrkx.load_config(f"{folder}/config.yaml").train.average_steps == steps
    assert ("optimiser/raw/score/w2" in last_checkpoint(folder)) == bool(steps)


def test_augmentation_moves_an_event_rigidly_and_anew_each_step():
    augmentation = Augmentation(["flip_z", "flip_phi", "rotate_phi"])
    graph, where = random_graph(50, 0), heptrkx.Coordinates()
    (r, phi, z), seen = where.of(graph.nodes), set()
    for step in range(20):
        moved = where.of(augmentation.apply(graph, [0, step, 0, 4]).nodes)
        turns = wrap(np.diff(moved[1])) / wrap(np.diff(phi))
        np.testing.assert_allclose(turns, turns[0].round(), atol=1e-3)
        np.testing.assert_array_equal([moved[0], moved[2] * np.sign(moved[2, 0] * z[0])], [r, z])
        assert abs(abs(moved[1, 0]) - abs(phi[0])) > 0 and np.abs(moved[1]).max() <= np.pi
        seen.add((turns[0].round(), np.sign(moved[2, 0])))
    assert len(seen) == 4


def test_low_pt_edges_weigh_as_if_the_files_said_so(small, events, tmp_path):
    weighted = []
    for graph in heptrkx.read_graphs(events):
        soft = graph.particle_columns["particle_id"][graph.particle_columns["pt"] < 1]
        soft = graph.labels & np.isin(graph.node_columns["particle_id"][graph.senders], soft)
        weighted.append(dataclasses.replace(graph, edge_columns={"weight": 1 - 0.75 * soft}))
    heptrkx.convert(weighted, tmp_path / "weighted.h5")
    by_file = {"data.train": tmp_path / "weighted.h5", "output.dir": tmp_path / "file"}
    runs = (
        by_file,
        {"train.low_pt": 1, "train.low_pt_weight": 0.25},
        {"output.dir": tmp_path / "no"},
    )
    expected, found, plain = (losses(heptrkx.train(None, small | x)["dir"]) for x in runs)
    assert found == expected != plain


def test_fine_tuning_starts_from_the_other_runs_weights(small, events, tmp_path):
    source = heptrkx.train(None, small)
    small |= {"train.init_from": source["dir"], "output.dir": tmp_path / "tuned"}
    with pytest.raises(heptrkx.InputError, match=r"model\.hidden is 8 there and 16 here"):
        heptrkx.train(None, small | {"model.hidden": 16})
    heptrkx.train(None, small | {"batching.graphs_per_step": 7})
    assert losses(tmp_path / "tuned")[0] == pytest.approx(source["valid"]["loss"], rel=1e-5)


def test_a_finished_run_fits_its_cut_and_keeps_it(small, events):
    run = heptrkx.train(None, small | {"train.max_steps": 30})["dir"]
    with pytest.raises(heptrkx.InputError, match="this run has no fitted cut"):
        heptrkx.evaluate(run, events, overrides={"tracks.score_cut": "fit"})
    fitted = heptrkx.train(None, small | {"train.max_steps": 30, "tracks.score_cut": "fit"})
    tracks = fitted["valid"]["tracks"]
    assert tracks["score_cut_fitted"] and tracks["score_cut"] != 0.5
    assert [line["step"] for line in metrics(run) if "valid" in line] == [30]
    for checkpoint in ("latest", "best"):
        assert heptrkx.evaluate(run, events, checkpoint=checkpoint)["tracks"] == tracks


def test_checkpoints_come_by_the_clock_too(small):
    heptrkx.train(None, small | {"output.checkpoint_seconds": 1e-9, "output.keep_checkpoints": 9})
    assert len(list(RunFolder(small["output.dir"]).path.glob("checkpoints/step-*"))) == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.low_pt": 1}, "has no pt, which train.low_pt needs"),
        ({"tracks.score_cut": "fit"}, "has no particle_id, which tracks.score_cut=fit needs"),
        ({"train.augment": ["flip_z"]}, "at odds with the hits"),
        ({"train.patience": 1, "data.valid": None}, "needs events to validate on"),
    ],
)
def test_an_aid_that_the_data_cannot_serve_is_an_error(small, tmp_path, settings, message):
    heptrkx.convert([random_graph(5, 4, edge_features=np.ones((4, 1)))], tmp_path / "bare.h5")
    small |= {"data.train": tmp_path / "bare.h5", "data.valid": tmp_path / "bare.h5"}
    with pytest.raises(heptrkx.InputError, match=message):
        heptrkx.train(None, small | settings)
