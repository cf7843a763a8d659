import dataclasses

import numpy as np
import pytest

import heptrkx
from heptrkx.loading.splitting import Splitter
from tests.models.helpers import batch_of, network_for
from tests.support import random_graph


@pytest.fixture(scope="module")
def event(tmp_path_factory):
    path = tmp_path_factory.mktemp("split") / "event.h5"
    heptrkx.simulate(path, events=1, particles=700, spread=0)
    return next(heptrkx.read_graphs(path))


def stitched(network, graph, splitter, limit):
    logits, owners = np.zeros(graph.n_edges), np.zeros(graph.n_edges, int)
    pieces = splitter.divide(np.inf, limit)
    assert len(pieces) > 2
    for bounds in pieces:
        piece, _, rows, owned = splitter.cut(bounds)
        assert (piece.n_nodes, piece.n_edges) == (bounds.n_nodes, bounds.n_edges)
        assert piece.n_edges <= limit
        logits[rows[owned]] = network(batch_of(piece), "keep", False)[-1].numpy()[owned]
        owners[rows[owned]] += 1
    assert (owners == 1).all()
    return logits


@pytest.mark.parametrize("by_coordinates", [True, False])
@pytest.mark.parametrize(
    ("model", "depth"),
    [
        ({"steps": 3}, 3),
        ({"name": "heptrkx", "steps": 3}, 3),
        ({"reversible": True, "steps": 1}, 2),
    ],
)
def test_a_full_depth_halo_gives_the_unsplit_scores_and_a_shallower_does_not(
    event, model, depth, by_coordinates
):
    assert heptrkx.load_config({"model": model}).model.reach == depth
    across_the_seam = np.abs(event.nodes[event.senders, 1] - event.nodes[event.receivers, 1]) > 1
    assert across_the_seam.sum() > 10
    network = network_for(event, "fused", hidden=16, **model)
    whole = network(batch_of(event), "keep", False)[-1].numpy()
    exact, shallow = (
        stitched(
            network,
            event,
            Splitter(event, event.coordinates if by_coordinates else None, halo),
            event.n_edges // 3,
        )
        for halo in (depth, depth - 1)
    )
    assert np.abs(exact - whole).max() < 1e-5 * np.abs(whole).max() < np.abs(shallow - whole).max()


def test_a_graph_too_dense_to_split_names_the_setting():
    graph = dataclasses.replace(random_graph(50, 2000), name="dense")
    with pytest.raises(heptrkx.InputError, match=r"dense cannot be split.*data\.halo"):
        Splitter(graph, graph.coordinates, 4).divide(np.inf, 1000)
    assert len(Splitter(graph, graph.coordinates, 0).divide(np.inf, 1000)) >= 2
