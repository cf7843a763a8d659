import numpy as np
from sklearn.metrics import roc_auc_score

import heptrkx
from heptrkx.event.geometry import wrap
from heptrkx.settings.sections import SimulationSettings
from heptrkx.simulation.simulator import simulated_graphs
from tests.support import ROOT, assert_same_graph


def simulated(**settings):
    return list(simulated_graphs(SimulationSettings(**settings)))


def segments(graph):
    r, phi, z = graph.coordinates.of(graph.nodes)
    dr, dphi, dz = (v[graph.receivers] - v[graph.senders] for v in (r, phi, z))
    return wrap(dphi) / dr, z[graph.senders] - r[graph.senders] * dz / dr, dr


def test_events_follow_the_seed_and_vary_in_size():
    graphs = simulated(events=30, particles=100)
    assert_same_graph(graphs[1], simulated(events=2, particles=100)[1])
    assert graphs[0].n_nodes != simulated(events=1, particles=100, seed=1)[0].n_nodes
    assert max(g.n_nodes for g in graphs) > 1.4 * min(g.n_nodes for g in graphs)


def test_true_edges_follow_helices_and_there_is_noise():
    (graph,) = simulated(events=1, particles=1300, spread=0)
    particle = graph.node_columns["particle_id"]
    senders, receivers = particle[graph.senders], particle[graph.receivers]
    assert (senders == receivers)[graph.labels].all()
    assert 0.02 < (particle == -1).mean() < 0.08
    assert (senders[graph.labels] > 0).all()
    slope, _, dr = segments(graph)
    clear = graph.labels & (dr > 35)
    pt = graph.particle_columns["pt"][senders[clear] - 1]
    assert abs(np.median(np.abs(slope[clear]) * pt) / 3e-4 - 1) < 0.02  # 0.3 B / 2, in 2 T


def test_no_single_cut_separates_true_from_fake():
    (graph,) = simulated(events=1, particles=1300, spread=0)
    assert 0.05 < graph.labels.mean() < 0.2
    for values in segments(graph):
        assert roc_auc_score(graph.labels, -np.abs(values)) < 0.95


def test_a_crowded_event_has_about_ten_distinct_edges_a_hit():
    (graph,) = simulated(events=1, particles=8000, spread=0)
    assert 9 < graph.n_edges / graph.n_nodes < 12
    assert (
        len(np.unique(graph.senders.astype(int) * graph.n_nodes + graph.receivers)) == graph.n_edges
    )


def test_raw_files_build_into_the_same_graphs(tmp_path):
    heptrkx.simulate(tmp_path / "raw", events=2, particles=200, raw=True)
    heptrkx.build_graphs(tmp_path / "raw", tmp_path / "built.h5")
    for built, direct in zip(
        heptrkx.read_graphs(tmp_path / "built.h5"), simulated(events=2, particles=200), strict=True
    ):
        np.testing.assert_allclose(built.nodes, direct.nodes, atol=1e-6)
        np.testing.assert_array_equal(
            built.node_columns["particle_id"], direct.node_columns["particle_id"]
        )
        edges = [set(zip(g.senders, g.receivers, g.labels, strict=True)) for g in (built, direct)]
        assert edges[0] == edges[1]


def test_the_sample_opens():
    assert heptrkx.inspect(ROOT / "data/sample.h5")["graphs"] == 4
