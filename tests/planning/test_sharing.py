"""Replicas share a graph where a step has too few, or one is too large for a device."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heptrkx
from heptrkx.loading.splitting import Splitter
from tests.support import ROOT, random_graph

pytestmark = pytest.mark.cpu

ONE_A_STEP = {"simulation.events": 4, "simulation.particles": 900, "batching.graphs_per_step": 1}


@settings(max_examples=40)
@given(st.integers(1, 60), st.integers(1, 90), st.integers(2, 9), st.booleans(), st.booleans())
def test_each_target_is_owned_by_exactly_one_slice(n_nodes, n_edges, count, on_nodes, placed):
    graph = random_graph(n_nodes, n_edges)
    splitter = Splitter(graph, graph.coordinates if placed else None, 1, on_nodes)
    for axis in splitter.axes:
        cuts = [splitter.slice(axis, number, count) for number in range(count)]
        rows = [(nodes if on_nodes else edges)[owned] for _, nodes, edges, owned in cuts]
        assert sorted(np.concatenate(rows)) == list(range(n_nodes if on_nodes else n_edges))


def test_eight_ranks_all_work_on_two_real_graphs_a_step(real_data, caplog):
    data = {"data.train": real_data / "trackml-1gev/train"}
    plan = heptrkx.plan(ROOT / "configs/trackml.yaml", 8, data)
    assert (plan["idle_ranks"], plan["shared"]) == (0, plan["graphs"])
    assert plan["balance"] > 0.6 and 0 < plan["halo_share"] < 0.6
    assert "idle" not in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"batching.share_graphs": False}, "batching.share_graphs is false"),
        ({"model.name": "tests.user_models:Linear"}, "not known how far"),
        ({"sampling.fanout": [3]}, "a sample is not cut further"),
        ({"simulation.particles": 60}, "under 1,000 edges"),
        ({"model.steps": 400, "simulation.particles": 2500}, "nearly the whole graph"),
    ],
)
def test_idle_ranks_are_counted_with_the_cause_and_the_remedy(caplog, changes, cause):
    roomy = {"runtime.memory_budget": "900GB"}
    assert heptrkx.plan(None, 3, ONE_A_STEP | roomy | changes)["idle_ranks"] == 2
    (warning,) = [line for line in caplog.messages if "2 of the 3 ranks are idle" in line]
    assert cause in warning and "batching.graphs_per_step=3" in warning


def test_an_event_too_large_for_one_device_trains_whole_on_several():
    large = ONE_A_STEP | {"simulation.particles": 2500, "runtime.activations": "keep"}
    large |= {"batching.graphs_per_step": "auto", "model.hidden": 256}
    whole = heptrkx.plan(None, 1, large)["peak_memory_mb"]
    tight = large | {"runtime.memory_budget": f"{0.75 * whole:.0f}MB"}
    with pytest.raises(heptrkx.InputError, match="It would fit with"):
        heptrkx.plan(None, 1, tight)
    plan = heptrkx.plan(None, 3, tight)
    assert plan["shared"] and not plan["dropped"]
    assert plan["peak_memory_mb"] <= plan["memory_budget_mb"]
