"""How a file wrote a graph changes nothing that a new run gives, here or through ONNX."""

import dataclasses
import itertools
import math

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heptrkx
from heptrkx import Cartesian, Coordinates
from tests.support import losses, small_run

FRAMES = [
    Coordinates(),
    Coordinates(r_scale=1, phi_scale=1, z_scale=1),
    Coordinates(r_scale=10, phi_scale=math.pi / 180, z_scale=10),
    Coordinates(2, 0, 1, 100, 1, 1000),
    Cartesian(scale=10),
]
CHANGES = st.sets(st.sampled_from(["edge order", "direction", "node order"]), min_size=1)
MODELS = {
    "interaction": {},
    "edge features": {},
    "reversible": {"model.reversible": True},
    "heptrkx": {"model.name": "heptrkx"},
    "vary3": {"model.name": "vary3"},
    "heptrkx-default": {"model.name": "heptrkx-default", "model.hidden": 48},
    "gat": {"model.name": "gat"},
}


def with_edge_features(graph):
    """Two that change sign with the edge's direction, and one that does not."""
    r, _, z = graph.coordinates.of(graph.nodes)
    dr, dz = (x[graph.receivers] - x[graph.senders] for x in (r, z))
    length = np.linalg.norm(
        np.diff(cartesian(graph)[[graph.senders, graph.receivers]], axis=0), axis=2
    )
    return dataclasses.replace(graph, edge_features=np.stack([dr, length[0], dz], 1) / 100)


def cartesian(graph):
    return Cartesian().features(*graph.coordinates.of(graph.nodes))


def rewritten(graph, changes, frame, seed):
    """The same graph as another file might have it, and the row that each edge came from."""
    rng = np.random.default_rng(seed)
    edges = rng.permutation(graph.n_edges) if "edge order" in changes else np.arange(graph.n_edges)
    hits = rng.permutation(graph.n_nodes) if "node order" in changes else np.arange(graph.n_nodes)
    ends = np.argsort(hits)[np.stack([graph.senders, graph.receivers])[:, edges]]
    if "direction" in changes:
        ends = np.where(rng.random(graph.n_edges) < 0.5, ends[::-1], ends)
    nodes = np.empty(graph.nodes.shape)
    nodes[:, list(frame.columns)] = frame.features(*graph.coordinates.of(graph.nodes[hits]))
    other = heptrkx.EventGraph(
        nodes,
        *ends,
        graph.labels[edges],
        name=graph.name,
        coordinates=frame,
        node_columns={name: column[hits] for name, column in graph.node_columns.items()},
        particle_columns=graph.particle_columns,
    )
    return other if graph.edge_features is None else with_edge_features(other), edges


def figures(tree, at=""):
    if not isinstance(tree, dict | list):
        return {at: tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    items = [item for item in items if item[0] != "trained_on_graphs"]  # known by their bytes
    return {k: v for key, part in items for k, v in figures(part, f"{at}/{key}").items()}


@pytest.fixture(scope="module", params=MODELS)
def trained(request, events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    graphs = list(itertools.islice(heptrkx.read_graphs(events), 2))
    if request.param == "edge features":
        graphs = list(map(with_edge_features, graphs))
    heptrkx.convert(graphs, folder / "events.h5")
    own = small_run(folder / "events.h5", folder / "run") | MODELS[request.param]
    run = heptrkx.train(None, own | {"train.max_steps": 60})["dir"]
    heptrkx.export(run, folder / "model.onnx")
    scores = dict(heptrkx.score_edges(run, folder / "events.h5"))
    assert all(each.std() > 1e-3 for each in scores.values())
    return folder, graphs, scores, figures(heptrkx.evaluate(run, folder / "events.h5"))


@pytest.mark.slow
@settings(max_examples=6)
@given(CHANGES, st.sampled_from(FRAMES), st.integers(0, 999))
def test_through_evaluate(trained, changes, frame, seed):
    folder, graphs, _, expected = trained
    others = [rewritten(graph, changes, frame, seed)[0] for graph in graphs]
    heptrkx.convert(others, folder / "other.h5", overwrite=True)
    found = figures(heptrkx.evaluate(folder / "run", folder / "other.h5"))
    assert found == pytest.approx(expected, abs=1e-4)
    assert "/tracks/efficiency" in found


@pytest.mark.slow
@settings(max_examples=20)
@given(CHANGES, st.integers(0, 999))
def test_through_onnx(trained, changes, seed):
    folder, (graph, _), scores, _ = trained
    other, rows = rewritten(graph, changes, graph.coordinates, seed)
    np.testing.assert_allclose(
        onnx_scores(folder / "model.onnx", other), scores[graph.name][rows], 0, 1e-5
    )


def onnx_scores(path, graph):
    session = onnxruntime.InferenceSession(path)
    arrays = graph.nodes, np.int64([graph.senders, graph.receivers]), graph.edge_features
    (logits,) = session.run(
        None, dict(zip((x.name for x in session.get_inputs()), arrays, strict=False))
    )
    return 1 / (1 + np.exp(-logits))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["interaction", "heptrkx"])
def test_training_and_its_export_do_not_depend_on_it_either(events, tmp_path, model):
    graphs, found = list(heptrkx.read_graphs(events)), []
    for at, frame in enumerate(FRAMES[:3] + FRAMES[4:]):
        changes = {"edge order", "direction", "node order"} if at else set()
        others, rows = zip(*(rewritten(x, changes, frame, at) for x in graphs), strict=True)
        heptrkx.convert(others, tmp_path / f"{at}.h5")
        own = small_run(tmp_path / f"{at}.h5", tmp_path / f"run{at}") | {"model.name": model}
        heptrkx.export(heptrkx.train(None, own)["dir"], tmp_path / f"{at}.onnx")
        scores = onnx_scores(tmp_path / f"{at}.onnx", others[0])[np.argsort(rows[0])]
        found.append(np.concatenate([losses(tmp_path / f"run{at}"), scores]))
        np.testing.assert_allclose(found[at], found[0], 0, 1e-3)


def test_a_directed_run_does_depend_on_direction_and_says_so(events, small, tmp_path, caplog):
    """Which also shows that the tests above can fail."""
    run = heptrkx.train(None, small | {"model.directed": True})["dir"]
    graph = next(heptrkx.read_graphs(events))
    heptrkx.convert([rewritten(graph, {"direction"}, Coordinates(), 0)[0]], tmp_path / "other.h5")
    before, after = (next(heptrkx.score_edges(run, x))[1] for x in (events, tmp_path / "other.h5"))
    assert np.abs(before - after).max() > 0.01
    assert caplog.text.count("scores depend on which way each edge is written") == 1


def test_edge_features_of_no_known_meaning_are_said_to_defeat_it(events, tmp_path, caplog):
    graph = next(heptrkx.read_graphs(events))
    features = np.random.default_rng(0).random((graph.n_edges, 1))
    heptrkx.convert([dataclasses.replace(graph, edge_features=features)], tmp_path / "s.h5")
    heptrkx.train(None, small_run(tmp_path / "s.h5", tmp_path / "run"))
    assert caplog.text.count("edge feature(s) 0 follow no known formula") == 1
