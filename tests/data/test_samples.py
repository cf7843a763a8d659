"""Every real sample is read with the counts that its README gives."""

import numpy as np
import pytest

import heptrkx
from tests.support import command

GRAPHS = {  # graphs, nodes, edges and true edges
    "npz-incidence-with-edge-features": (4, 4493, 8849, 3438),
    "npz-incidence-float-pid": (2, 1166, 1175, 781),
    "npz-incidence-sectors": (24, 8017, 11390, 6266),
    "npz-edge-index": (4, 389, 554, 298),
    "pyg": (1, 90, 253, 253),
    "exatrkx-graphs": (2, 28146, 134901, 25335),
    "exatrkx-hits": (1, 15258, 0, 0),
}
RAW = {  # events, hits and particles
    "reduced": (1, 5527, 548),
    "tenth": (1, 5587, 818),
    "half": (1, 27543, 4093),
    "full-no-truth": (1, 125576, None),
    "full-event": (1, 125576, 12670),
    "particles": (40, 0, 434800),
    "acts-csv": (1, 10907, 1000),
    "acts-spacepoints": (1, 1151, None),
    "colliderml": (10, 34950, 10872),
    "bes3-cgem": (51, 2881, 206),
}
BES3 = {
    "data.columns": {"event_id": 0, "x": 1, "y": 2, "z": 3, "layer_id": 4, "particle_id": 5},
    "data.noise_id": -1,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(real_data, name):
    found = heptrkx.inspect(real_data / "formats" / name)
    assert tuple(found[key] for key in ("graphs", "nodes", "edges", "true_edges")) == GRAPHS[name]
    assert ("phi_scale" in (found["coordinates_problem"] or "")) == name.endswith("sectors")


@pytest.mark.parametrize("name", RAW)
def test_raw_hits(real_data, name):
    found = heptrkx.inspect(real_data / "raw" / name, None, BES3 if "bes3" in name else {})
    assert tuple(found[key] for key in ("events", "hits", "particles")) == RAW[name]
    assert found["coordinates_problem"] is None


@pytest.mark.parametrize("name", ["acts-csv", "acts-spacepoints", "colliderml", "bes3-cgem"])
def test_other_detectors_keep_all_their_hits_and_get_their_own_layers(real_data, tmp_path, name):
    settings = BES3 if "bes3" in name else {}
    built = heptrkx.build_graphs(real_data / "raw" / name, tmp_path / "s.h5", None, settings)
    assert (built["graphs"], built["nodes"]) == RAW[name][:2]
    assert built["edges"] > built["nodes"]
    if name != "acts-spacepoints":
        assert built["left_out_share"] == 0
        assert built["unpaired_share"] < 0.01
    if name == "acts-csv":
        assert built["efficiency"] > 0.99


def test_exatrkx_float_ids_become_particles_that_agree_with_its_own_labels(real_data):
    graphs = list(heptrkx.read_graphs(real_data / "formats/exatrkx-graphs"))
    assert [len(np.unique(x.node_columns["particle_id"])) for x in graphs] == [1401, 1189]
    for graph in graphs:
        ids = graph.node_columns["particle_id"]
        assert (ids[graph.senders] == ids[graph.receivers])[graph.labels].all()
        assert "weight" not in graph.edge_columns  # its `weights` are not of the edges


def test_a_folder_of_exatrkx_graphs_trains_with_no_other_setting(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = real_data / "formats/exatrkx-graphs"
    summary = heptrkx.train(None, {"data.train": data})
    tracks = heptrkx.evaluate(summary["dir"], data)["tracks"]
    assert tracks["particles"] > 2400
    assert tracks["ceiling"]["efficiency"] > 0.99


def test_inspect_shows_ranges_direction_and_whether_the_coordinates_look_right(real_data, capsys):
    status, shown, _ = command(capsys, "inspect", real_data / "formats/exatrkx-graphs")
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert status == 0
    assert {"inward edges 50.2%", "check the coordinates look right"} <= set(lines)
    assert {"r 30.243 to 1,025 mm", "node feature 2 -2.9555 to 2.9555"} <= set(lines)
    huge = heptrkx.inspect(real_data / "faults/huge-feature")
    assert "beyond any detector" in huge["coordinates_problem"]
