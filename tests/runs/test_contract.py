"""A model is never run, in silence, on data unlike what it was trained on."""

import dataclasses
import json
import logging
import math
import shutil

import numpy as np
import pytest

import heptrkx
from heptrkx import Cartesian, InputError
from tests.support import ROOT, small_run, suggested


@pytest.fixture(scope="module")
def run(events, tmp_path_factory):
    return heptrkx.train(None, small_run(events, tmp_path_factory.mktemp("run") / "run"))["dir"]


@pytest.fixture(scope="module")
def graph(events):
    return next(heptrkx.read_graphs(events))


def as_npz(graph, path, nodes=None, **arrays):
    """A format that does not say what its node features are."""
    nodes, ends = graph.nodes if nodes is None else nodes, [graph.senders, graph.receivers]
    np.savez(path, **{"x": nodes, "edge_index": ends, "y": graph.labels} | arrays)
    return path


def scores(run, data, overrides=()):
    return next(heptrkx.score_edges(run, data, overrides=overrides))[1]


def warnings(caplog):
    return [x.getMessage() for x in caplog.records if x.levelno == logging.WARNING]


def test_data_like_the_training_data_draws_no_warning(run, tmp_path, caplog):
    heptrkx.simulate(tmp_path / "more.h5", events=3, particles=90, seed=2)
    heptrkx.evaluate(run, tmp_path / "more.h5")
    assert warnings(caplog) == []


CONVERTED = {
    "mm and radians": lambda x: x.nodes * [1000, math.pi, 1000],
    "metres and radians": lambda x: x.nodes * [1, math.pi, 1],
    "mm and degrees": lambda x: x.nodes * [1000, 180, 1000],
    "x, y and z": lambda x: Cartesian().features(*x.coordinates.of(x.nodes)),
}


@pytest.mark.parametrize("units", CONVERTED)
def test_units_that_the_values_show_are_converted(run, events, graph, tmp_path, caplog, units):
    path = as_npz(graph, tmp_path / "e.npz", CONVERTED[units](graph))
    np.testing.assert_allclose(scores(run, path), scores(run, events), atol=1e-4)
    assert "converting its coordinates" in caplog.text


REFUSED = {
    "cm": lambda x: x.nodes * [100, math.pi, 100],
    "r in dm": lambda x: x.nodes * [10, 1, 1],
    "z in mm": lambda x: x.nodes * [1, 1, 1000],
    "z, r and phi": lambda x: x.nodes[:, [2, 0, 1]],
}


@pytest.mark.parametrize("units", REFUSED)
def test_others_are_refused_with_a_setting_that_works(run, events, graph, tmp_path, units):
    path = as_npz(graph, tmp_path / "e.npz", REFUSED[units](graph))
    with pytest.raises(InputError, match=f"^{path}: the coordinates of e ") as refusal:
        scores(run, path)
    found = scores(run, path, suggested(refusal.value))
    np.testing.assert_allclose(found, scores(run, events), atol=1e-4)


def test_declared_units_are_converted(run, events, graph, tmp_path):
    path = as_npz(graph, tmp_path / "e.npz", REFUSED["cm"](graph))
    found = scores(run, path, {"data.units": {"length": "cm"}})
    np.testing.assert_allclose(found, scores(run, events), atol=1e-4)


@pytest.mark.parametrize("verb", ["evaluate", "predict", "report", "export", "fine-tune"])
def test_every_use_of_a_run_goes_through_the_check(run, graph, tmp_path, verb):
    path = as_npz(graph, tmp_path / "e.npz", REFUSED["cm"](graph))
    uses = {
        "evaluate": lambda: heptrkx.evaluate(run, path),
        "predict": lambda: heptrkx.predict(run, path, tmp_path / "out"),
        "report": lambda: heptrkx.report(run, path, output=tmp_path / "out"),
        "export": lambda: heptrkx.export(run, tmp_path / "out", data=path),
        "fine-tune": lambda: heptrkx.train(
            None, small_run(path, tmp_path / "out") | {"train.init_from": run}
        ),
    }
    with pytest.raises(InputError, match="are not those of training"):
        uses[verb]()
    assert not (tmp_path / "out").is_file() and not list(tmp_path.glob("out/[!.]*"))


def test_sector_files_need_their_phi_scale(real_data, tmp_path):
    settings = small_run(real_data / "trackml-1gev/valid", tmp_path / "run")
    run = heptrkx.train(None, settings | {"train.max_steps": 1})["dir"]
    sectors = real_data / "formats/npz-incidence-sectors"
    with pytest.raises(InputError, match="no edge crosses phi") as refusal:
        heptrkx.evaluate(run, sectors)
    assert suggested(refusal.value) == {
        "data.coordinates.phi_scale": pytest.approx(math.pi / 8, 1e-4)
    }
    assert heptrkx.evaluate(run, sectors, overrides=suggested(refusal.value))["graphs"] == 24


def test_denser_graphs_draw_a_warning_with_both_figures(run, graph, tmp_path, caplog):
    dense = graph.take_edges(np.tile(np.arange(graph.n_edges), 10))
    heptrkx.evaluate(run, as_npz(dense, tmp_path / "e.npz"))
    trained = json.loads((ROOT / run / "run.json").read_text())["profile"]["edges_per_node"][2]
    expected = f"{dense.n_edges / dense.n_nodes:.3g} edges a node, but the training graphs had"
    assert f"{expected} {trained:.3g}" in caplog.text
    assert "90% of its edges join two hits a second time" in caplog.text


def test_edge_features_in_another_order_and_unit_are_converted_and_others_refused(graph, tmp_path):
    dr, _, dz = (graph.nodes[graph.receivers] - graph.nodes[graph.senders]).T
    own = as_npz(graph, tmp_path / "own.npz", edge_attr=np.stack([dr, dz], 1))
    run = heptrkx.train(None, small_run(own, tmp_path / "run"))["dir"]
    other = as_npz(graph, tmp_path / "other.npz", edge_attr=np.stack([dz, dr], 1) * 1000)
    np.testing.assert_allclose(scores(run, other), scores(run, own), atol=1e-4)
    wrong = as_npz(graph, tmp_path / "wrong.npz", edge_attr=np.stack([dr, dz**2], 1))
    with pytest.raises(InputError, match="edge feature 1 was dz, but none of these"):
        scores(run, wrong)


def test_a_run_records_the_cuts_that_made_its_graphs_and_warns_of_others(tmp_path, caplog):
    heptrkx.simulate(tmp_path / "raw", events=2, particles=90, raw=True)
    cuts = {"build.pt_min": 1.0, "build.z0_max": 333.0}
    heptrkx.build_graphs(tmp_path / "raw", tmp_path / "cut.h5", None, cuts)
    run = heptrkx.train(None, small_run(tmp_path / "cut.h5", tmp_path / "run"))["dir"]
    saved = json.loads((tmp_path / "run/run.json").read_text())
    assert (saved["config"]["build"]["z0_max"], saved["truth_pt_cut"]) == (333, 1)
    assert heptrkx.load_config(tmp_path / "run/config.yaml").build.z0_max == 333
    heptrkx.build_graphs(tmp_path / "raw", tmp_path / "plain.h5")
    heptrkx.evaluate(run, tmp_path / "plain.h5")
    assert "truth chose the training hits, by pT above 1 GeV" in caplog.text
    assert "and not 333.0" in caplog.text


def test_noise_that_training_never_had_draws_a_warning(graph, tmp_path, caplog):
    ids = graph.node_columns["particle_id"]
    quiet = np.where(ids < 0, 10**6 + np.arange(len(ids)), ids)
    own = as_npz(graph, tmp_path / "own.npz", pid=quiet)
    run = heptrkx.train(None, small_run(own, tmp_path / "run"))["dir"]
    heptrkx.evaluate(run, as_npz(graph, tmp_path / "noisy.npz", pid=ids))
    assert f"{(ids < 0).mean():.0%} of its hits are noise, and none was in training" in caplog.text


@pytest.mark.parametrize("nothing", ["edges", "weights"])
def test_training_with_nothing_to_learn_is_an_error(graph, tmp_path, nothing):
    empty = graph.take_edges(np.zeros(0, int))
    weightless = dataclasses.replace(graph, edge_columns={"weight": np.zeros(graph.n_edges)})
    heptrkx.convert([empty if nothing == "edges" else weightless], tmp_path / "s.h5")
    with pytest.raises(InputError, match="nothing to learn"):
        heptrkx.train(None, small_run(tmp_path / "s.h5", tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_released_run_warns_that_direction_matters_to_it(tmp_path, caplog):
    old = shutil.copytree(ROOT / "tests/fixtures/v1", tmp_path / "v1")
    heptrkx.evaluate(old / "run", old / "store.h5")
    (warning,) = warnings(caplog)
    assert "trained by a release whose scores depend on which way each edge is written" in warning
