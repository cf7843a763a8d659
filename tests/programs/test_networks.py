"""Whole networks as programs, against the same models in TensorFlow's own ops."""

import dataclasses
import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from heptrkx.event.geometry import Geometry
from heptrkx.event.graph import Cartesian, Coordinates
from heptrkx.inference.losses import loss_of, weighted_loss
from heptrkx.models.network import build_network
from heptrkx.planning.execution import Execution
from heptrkx.planning.footprint import Footprint
from heptrkx.programs.running import LoadedProgram
from heptrkx.settings.loading import load_config, with_defaults
from heptrkx.specs.engines import ENGINES
from heptrkx.tasks.task import make_task
from tests.programs.helpers import BARREL, arguments_of, batch_of, program_of
from tests.support import random_graph, relative_error

pytestmark = pytest.mark.cpu

TILTED = ((0.8, 0.6, 0), (-0.6, 0.8, 0), (0, 0, 1))
GEOMETRY = Geometry((5, 0, 9), TILTED, (0, 0, 1), "distance", False, 40, 90, 500)
SIGNATURES = {
    "barrel": BARREL,
    "as given": BARREL._replace(standard_units=False, turns_edges=False),
    "odd features": BARREL._replace(edge_features=3, odd_edge_features=(0, 2)),
    "other units": BARREL._replace(coordinates=Coordinates(0, 1, 2, 700, 3, 400)),
    "cartesian": BARREL._replace(coordinates=Cartesian(scale=200)),
    "fitted": BARREL._replace(geometry=GEOMETRY),
    "no coordinates": BARREL._replace(coordinates=None),
}
MODELS = {
    "interaction": {},
    "additive": {"reversible": True},
    "affine": {"reversible": True, "coupling": "affine"},
    **{name: {"name": name} for name in ("heptrkx", "vary3", "heptrkx-default")},
}
SIZES = [[(1, 0)], [(40, 1)], [(50, 97)], [(300, 1700)], [(30, 200), (0, 0), (60, 95)]]


@settings(max_examples=25)
@given(
    *(st.sampled_from(list(MODELS)), st.sampled_from(list(SIGNATURES)), st.sampled_from(SIZES)),
    *(st.sampled_from([18, 32, 70]), st.sampled_from([0, 0.2]), st.sampled_from([0, 0.5, 2])),
)
@example("interaction", "odd features", [(900, 13_000)], 32, 0.2, 0)
@example("additive", "fitted", SIZES[3], 32, 0.2, 2)
@example("affine", "cartesian", SIZES[4], 32, 0, 0.5)
@example("heptrkx", "other units", SIZES[3], 32, 0, 0)
@example("heptrkx-default", "no coordinates", SIZES[2], 18, 0.2, 0)
def test_the_scores_and_the_gradient_in_every_mode(model, inputs, sizes, hidden, dropout, gamma):
    model, signature = MODELS[model] | {"hidden": hidden, "steps": 2}, SIGNATURES[inputs]
    train = {"loss": "focal", "focal_gamma": gamma} if gamma else {}
    config = with_defaults(load_config({"model": model | {"dropout": dropout}, "train": train}))
    graphs = [random_graph(*size, seed) for seed, size in enumerate(sizes)]
    for at, graph in enumerate(graphs):
        features = np.random.default_rng(at).normal(size=(graph.n_edges, signature.edge_features))
        graphs[at] = dataclasses.replace(graph, edge_features=features)
        graph.nodes[1::7] = graph.nodes[:1]  # so that their numbers decide an edge's direction
    batch, task = tf.nest.map_structure(tf.constant, batch_of(graphs, signature)), make_task(config)
    plain, whole = (
        build_network(config.model, signature, Execution(ENGINES[name]), seed=0)
        for name in ("tf", "fused")
    )

    def by_tape(network, mode):
        with tf.GradientTape() as tape:
            loss = weighted_loss(loss_of(task, 0), network(batch, mode, training=True), batch)
        found = tape.gradient(loss, list(network.variables.values()), None, "zero")
        return np.concatenate([*map(np.ravel, found), [loss]])

    expected = by_tape(plain, "keep")
    assert relative_error(whole(batch, "keep", False), plain(batch, "keep", False)) < 1e-4
    for mode in ("keep", "recompute", *["invert"] * config.model.reversible):
        *gradient, loss, weight = whole.gradient(batch, mode, task.loss_formula()).numpy()
        assert relative_error(gradient, expected[:-1]) < 1e-3  # rounding may tip a ReLU
        assert [loss, weight] == pytest.approx([expected[-1], np.sum(batch.weights)], rel=1e-4)
    assert relative_error(by_tape(whole, mode), expected) < 1e-3


@pytest.mark.parametrize("gamma", [0, 2])
def test_the_loss_keeps_its_digits_at_any_score(gamma):
    train = {"loss": "focal"} if gamma else {}
    logits = np.linspace(-25, 25, 501, dtype=np.float32)
    found = make_task(load_config({"train": train})).loss_formula()(logits, np.ones(501, "f4"))[0]
    plain = np.logaddexp(0, -logits.astype(float))
    np.testing.assert_allclose(found, (-np.expm1(-plain)) ** gamma * plain, rtol=2e-5)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("hidden", [8, 32])
def test_the_plan_has_room_for_every_table(model, hidden):
    model = MODELS[model] | {"hidden": hidden, "steps": 3}
    config = with_defaults(load_config({"model": model}))
    footprint = Footprint(config.model, BARREL, ENGINES["fused"])
    for mode in (*footprint.modes, "scoring"):
        slots = [slot for slot in program_of(mode, **model)[0].slots if slot.place == "table"]
        needed = sum(4 * slot.stride * (6 if slot.on_edges else 1) for slot in slots)
        assert needed <= footprint.peak(1, 6, mode) - footprint.fixed(mode), mode


def test_inverting_needs_the_same_tables_at_any_depth():
    shallow, deep = (program_of("invert", reversible=True, steps=x)[0].slots for x in (2, 12))
    assert sorted(shallow) == sorted(deep)


def test_threads_share_a_program_and_a_forked_process_runs_it_too():
    program = LoadedProgram(*program_of("keep", steps=1))
    run = functools.partial(program, *arguments_of(program.program, 500, 5000))
    (expected,) = run(1)
    with ThreadPoolExecutor(3) as pool:
        for (found,) in pool.map(run, [1, 2, 3, 7] * 3):
            np.testing.assert_array_equal(found, expected)
    if not (child := os.fork()):
        os._exit(int(not np.array_equal(run(2)[0], expected)))
    assert os.waitpid(child, 0)[1] == 0


def test_a_damaged_program_and_wrong_arguments_are_refused():
    program, weights = program_of("scoring", steps=1)
    for words, cause in ((program.words[:-1], "ends too soon"), (program.words + 1, "version")):
        with pytest.raises(ValueError, match=cause):
            LoadedProgram(program._replace(words=words), weights)
    inputs, nodes, ends, graph_nodes = arguments_of(program, 20, 50)
    with pytest.raises(ValueError, match="array 0 must hold 96 numbers, not 32"):
        LoadedProgram(program, [weights[1], *weights[1:]])(inputs, nodes, ends, graph_nodes, 1)
    with pytest.raises(ValueError, match="the graphs have 40 nodes, not 20"):
        LoadedProgram(program, weights)(inputs, nodes, ends, 2 * graph_nodes, 1)
