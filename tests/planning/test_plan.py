import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heptrkx
from heptrkx.planning import steps
from heptrkx.planning.ladder import fit_ladder, shape_for
from tests.support import random_graph, selected

pytestmark = pytest.mark.cpu

SIZES = st.lists(st.integers(0, 5000), min_size=1, max_size=40).map(np.array)


@given(SIZES, st.integers(1, 9), st.integers(0, 5))
def test_each_event_is_in_exactly_one_step(sizes, per_step, epoch):
    groups = steps.group(sizes, per_step, 0, epoch)
    assert sorted(np.concatenate(groups)) == list(range(len(sizes)))
    assert sum(len(group) != per_step for group in groups) <= 1


def test_companions_and_order_change_with_the_epoch():
    first, again, second = (
        [frozenset(g) for g in steps.group(np.arange(60), 4, 0, e)] for e in (0, 0, 1)
    )
    assert first == again
    assert len(set(first) & set(second)) < 10
    assert max(max(group) - min(group) for group in first) < 15


@given(SIZES, st.integers(1, 6))
def test_no_replica_could_hand_its_smallest_item_to_another_and_gain(costs, replicas):
    owners = steps.assign(costs, replicas)
    loads = np.bincount(owners, costs, replicas)
    for replica in set(owners):
        assert loads[replica] - costs[owners == replica].min() <= loads.min()


@settings(max_examples=50)
@given(SIZES.map(lambda sizes: sizes[:9]), st.integers(1, 4))
def test_the_ladder_holds_every_graph_and_is_near_the_best(edges, most):
    nodes = np.random.default_rng(0).integers(1, 99, len(edges))
    ladder = fit_ladder(nodes, edges, most)
    slots = sum(shape_for(ladder, *size).edges for size in zip(nodes, edges, strict=True))
    sizes = np.maximum(edges, 1)
    best = min(
        sum(min(rung for rung in (*lower, sizes.max()) if rung >= size) for size in sizes)
        for lower in itertools.combinations_with_replacement(sizes, most - 1)
    )
    assert len(ladder) <= most
    assert slots <= best * 1.02


@pytest.fixture
def real(real_data):
    return {f"data.{part}": real_data / "trackml-1gev" / part for part in ("train", "valid")}


def test_the_plan_for_the_real_events(real):
    plan = heptrkx.plan(None, 2, real)
    assert (plan["graphs"], plan["dropped"], plan["steps_per_epoch"]) == (70, 0, 35)
    assert plan["shapes"] <= 6
    assert plan["padding_waste"] <= 0.10
    assert plan["balance"] >= 0.95
    padded = heptrkx.plan(None, 2, real | {"batching.mode": "pad"})
    assert (padded["shapes"], padded["padding_waste"]) == (
        1,
        pytest.approx(1 - 2_094_413 / 70 / 53_616),
    )
    assert heptrkx.plan(None, 2, real | {"runtime.engine": "fused"})["padding_waste"] == 0


@pytest.mark.parametrize(
    ("limit", "dropped"), [({"data.max_nodes": 6000}, 14), ({"data.max_edges": 40000}, 8)]
)
def test_limits_drop_real_events_and_say_so(real, caplog, limit, dropped):
    plan = heptrkx.plan(None, 2, real | limit)
    assert (plan["graphs"], plan["dropped"]) == (70 - dropped, dropped)
    share = f"{plan['dropped_edge_share']:.1%}"
    assert f"leaves out {dropped} of 70 training events, with {share} of the edges" in caplog.text


def test_an_event_exactly_at_a_limit_is_kept(small, events):
    sizes = heptrkx.inspect(events)
    for kind in ("nodes", "edges"):
        largest = sizes[f"{kind}_per_graph"]["max"]
        dropped = [
            heptrkx.plan(None, 1, small | {f"data.max_{kind}": largest - n})["dropped"]
            for n in (0, 1)
        ]
        assert dropped == [0, 1]
    with pytest.raises(heptrkx.InputError, match=r"1 events are over data\.max_edges"):
        heptrkx.plan(None, 1, small | {"data.max_edges": largest - 1, "data.oversize": "error"})


def test_a_tenth_is_held_out_with_sectors_together(tmp_path):
    names = [f"event{event}_g00{sector}" for event in range(20) for sector in range(3)]
    heptrkx.convert([random_graph(4, 5, name=name) for name in names], tmp_path / "s.h5")
    held = []
    for seed in (0, 0, 1):
        _, selection = selected({"data.train": tmp_path / "s.h5", "train.seed": seed})
        valid_ids = selection.data.valid_ids
        assert sorted([*selection.subgraphs.graph_ids, *valid_ids]) == list(range(60))
        held.append(sorted(valid_ids // 3))
    assert held[0] == held[1] != held[2]
    assert np.unique(held[0], return_counts=True)[1].tolist() == [3, 3]


def test_help_inspect_and_plan_never_import_tensorflow(events):
    code = f"""
import sys
from heptrkx.cli import main
assert main(["plan", "--ranks=2", "--set=data.train={events}"]) == 0
assert main(["inspect", "{events}"]) == 0
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
