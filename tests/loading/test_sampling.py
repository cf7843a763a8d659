import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import heptrkx
from heptrkx.data.store.reader import Store
from heptrkx.large_graphs import edge_drawing
from heptrkx.large_graphs.edge_drawing import ALL, draw
from heptrkx.large_graphs.row_requests import read_at_once
from heptrkx.large_graphs.sampling import Sampler
from heptrkx.loading.seeds import shuffled
from tests.data.ogb_files import power_law
from tests.support import random_graph


def stored(graph, folder):
    heptrkx.convert([graph], folder / "graph.h5")
    return Store(folder / "graph.h5")


def sample(store, graph_id, seeds, of_edges, fanout, rng):
    return read_at_once(Sampler(store, graph_id, fanout).sample(seeds, of_edges, rng))


def test_neighbours_in_and_out_are_drawn_uniformly(tmp_path):
    """Every three of a hub's seven neighbours are as likely as any other three."""
    star = heptrkx.EventGraph(np.ones((8, 1)), [1, 2, 3, 4, 0, 0, 0], [0, 0, 0, 0, 5, 6, 7])
    store, rng = stored(star, tmp_path), np.random.default_rng(0)
    drawn = Counter(
        tuple(sorted(sample(store, 0, np.array([0]), False, [3], rng).nodes[1:].tolist()))
        for _ in range(7000)
    )
    assert set(drawn) == set(itertools.combinations(range(1, 8), 3))
    assert chisquare(list(drawn.values())).pvalue > 0.01


@pytest.mark.parametrize(("degree", "most"), [(2, 1), (31, 30), (1000, 30)])
def test_many_nodes_draw_uniformly_and_without_replacement(degree, most):
    owner, pick = draw(np.full(20_000, degree, np.int32), most, np.random.default_rng(0))
    assert len(np.unique(owner * degree + pick)) == 20_000 * most
    assert chisquare(np.bincount(pick, minlength=degree)).pvalue > 0.01


@pytest.mark.parametrize("of_edges", [False, True])
@pytest.mark.parametrize("fanout", [[2, 3], [ALL, ALL], [1, ALL, 2]])
def test_a_sample_is_what_a_walk_by_hand_allows(tmp_path, of_edges, fanout):
    store = stored(random_graph(200, 400), tmp_path)
    graph, seeds = store.read(0), np.array([3, 17, 50])
    found = sample(store, 0, seeds, of_edges, fanout, np.random.default_rng(0))
    ends = np.stack([graph.receivers, graph.senders])
    np.testing.assert_array_equal(found.nodes[found.ends], ends[:, found.edges])
    np.testing.assert_array_equal((found.edges if of_edges else found.nodes)[:3], seeds)
    assert len(set(found.nodes)) == len(found.nodes)

    reached = frontier = set(ends[:, seeds].ravel() if of_edges else seeds)
    draws = 0
    for most in fanout:
        met = set()
        for node in frontier:
            own = found.drawn_by & (found.nodes[found.ends] == node)
            degree = (ends == node).sum()
            distinct = {(end, found.edges[at]) for end, at in np.argwhere(own)}
            assert own.sum() == len(distinct) == (degree if most == ALL else min(degree, most))
            met |= set(found.nodes[found.ends[::-1][own]])
            draws += own.sum()
        frontier, reached = met - reached, reached | met
    assert (set(found.nodes), found.drawn_by.sum()) == (reached, draws)
    merged = found.merged(3 * of_edges)
    assert sorted(merged.edges) == sorted(set(found.edges))
    assert merged.drawn_by.sum() == draws


@pytest.mark.parametrize("of_edges", [False, True])
@pytest.mark.parametrize("fanout", [[4, 3, 2], [ALL, 1], [40, 40]])
def test_native_samples_are_those_of_numpy(tmp_path, monkeypatch, of_edges, fanout):
    store, found = stored(power_law(30_000, 200_000), tmp_path), []
    for least in (0, np.inf):
        monkeypatch.setattr(edge_drawing, "_NATIVE_EDGES", least)
        seeds = np.arange(0, 30_000, 11)
        found.append(tuple(sample(store, 0, seeds, of_edges, fanout, np.random.default_rng(0))))
    np.testing.assert_equal(*found)


def test_a_hop_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("heptrkx.large_graphs.sampling.MAX_EDGES", 100)
    store, rng = stored(random_graph(200, 400), tmp_path), np.random.default_rng(0)
    with pytest.raises(heptrkx.InputError, match="one hop of a sample has 800 edges"):
        sample(store, 0, np.arange(200), False, [ALL], rng)


@given(st.integers(1, 3000), st.integers(0, 99))
def test_seeds_are_dealt_by_a_permutation(count, seed):
    places = np.arange(count)
    parts = [
        shuffled(part, count, np.random.default_rng(seed)) for part in np.array_split(places, 3)
    ]
    assert sorted(np.concatenate(parts)) == places.tolist()
    assert count < 20 or (np.concatenate(parts) == places).mean() < 0.5
