import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heptrkx
from heptrkx import Coordinates, InputError
from tests.data import files
from tests.support import ROOT, assert_same_graph, losses, random_graph

GRAPH = random_graph(6, 9, edge_features=np.arange(36).reshape(9, 4) / 8)


def read(path, *overrides):
    (graph,) = heptrkx.read_graphs(path, None, overrides)
    return graph


@pytest.mark.parametrize("name", files.WRITERS)
def test_each_format_by_its_content_plain_or_gzipped(tmp_path, name):
    files.WRITERS[name](GRAPH, tmp_path / name)
    (tmp_path / "misnamed.h5.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    for path in (name, "misnamed.h5.gz"):
        assert_same_graph(read(tmp_path / path), GRAPH)


@pytest.mark.parametrize(
    ("folder", "counts"),
    [
        ("npz-incidence-with-edge-features", (4, 4493, 8849, 3438)),
        ("npz-incidence-float-pid", (2, 1166, 1175, 781)),
        ("npz-incidence-sectors", (24, 8017, 11390, 6266)),
        ("npz-edge-index", (4, 389, 554, 298)),
        ("pyg", (1, 90, 253, 253)),
    ],
)
def test_real_samples_count_round_trip_and_train(real_data, small, tmp_path, folder, counts):
    source = real_data / "formats" / folder
    found = heptrkx.convert(source, tmp_path / "s.h5")
    assert tuple(found[key] for key in ("graphs", "nodes", "edges", "true_edges")) == counts
    for stored, direct in zip(*map(heptrkx.read_graphs, (tmp_path / "s.h5", source)), strict=True):
        assert_same_graph(stored, direct)
        if "particle_id" in direct.node_columns:
            ids = direct.node_columns["particle_id"]
            assert (ids[direct.senders] == ids[direct.receivers])[direct.labels].all()
    summary = heptrkx.train(
        None, small | {"data.train": source, "data.valid": None, "train.max_steps": 20}
    )
    assert np.mean(losses(summary["dir"])[-5:]) < losses(summary["dir"])[0]


def test_a_file_that_real_torch_geometric_wrote():
    """By torch.save of a Data with views, under torch 2.13."""
    graph = read(ROOT / "tests/fixtures/torch_geometric.pt")
    np.testing.assert_allclose(graph.nodes, np.arange(18).reshape(3, 6).T[1:] / 100)
    assert (graph.senders.tolist(), graph.receivers.tolist()) == ([0, 1, 4], [1, 2, 3])
    assert graph.labels.tolist() == [True, False, True]
    assert graph.edge_features.tolist() == [[0, 1], [2, 3], [4, 5]]
    assert {name: column.tolist() for name, column in graph.node_columns.items()} == {
        "particle_id": [2**62 + 1, 2**62 + 1, -1, 2**62 + 2, 2**62 + 2],
        "hit_id": [5, 6, 7, 8, 9],
        "pt": [1, 1, 0, 2, 2],
    }


@pytest.mark.parametrize(("hit", "track"), [("", ""), ("hit_", "track_particle_")])
def test_acorn_attributes(tmp_path, hit, track):
    r, phi, z = np.array([[30.0, 70, 110, 50], [0.1, 0.2, 0.3, 2], [5, 10, 15, 0]])
    attributes = {f"{hit}r": r, f"{hit}phi": phi, f"{hit}z": z, f"{hit}x": r * np.cos(phi)}
    attributes |= {"hit_id": np.array([11, 12, 13, 14]), "track_edges": np.array([[0, 1], [1, 2]])}
    attributes |= {"edge_index": np.array([[0, 2, 3], [1, 1, 1]]), "weights": np.array([1.0, 2, 0])}
    attributes |= {
        f"{track}pt": np.array([2.5, 2.5]),
        f"{track or 'particle_'}id": np.array([2**60 + 1] * 2),
    }
    files.torch_save(attributes, tmp_path / "event.pyg")
    graph = read(tmp_path / "event.pyg")
    np.testing.assert_allclose(graph.coordinates.of(graph.nodes), [r, phi, z], rtol=1e-6)
    assert graph.labels.tolist() == [True, True, False]
    assert graph.node_columns["particle_id"].tolist() == [2**60 + 1] * 3 + [-1]
    assert graph.node_columns["pt"].tolist() == [2.5, 2.5, 2.5, 0]
    assert graph.edge_columns["weight"].tolist() == [1, 2, 0]


def test_records_are_numbered_and_found_without_a_suffix(tmp_path):
    files.tfrecord(GRAPH, tmp_path / "part-0", copies=3)
    (tmp_path / "notes.txt").write_text("not data")
    assert [g.name for g in heptrkx.read_graphs(tmp_path)] == [f"part-0_00000{n}" for n in range(3)]


def test_pid_zero_is_a_particle_and_float_ids_are_set_apart(tmp_path, caplog):
    files.incidence(GRAPH, tmp_path / "a.npz", pid=np.arange(6, dtype="f4"))
    files.incidence(GRAPH, tmp_path / "b.npz", pid=np.full(6, 2**60, "f4"))
    assert read(tmp_path / "a.npz").node_columns["particle_id"].tolist() == list(range(6))
    assert list(read(tmp_path / "b.npz").node_columns) == ["particle_id_float"]
    assert "64-bit ids collide" in caplog.text


def test_other_names_through_the_config(tmp_path, caplog):
    arrays = {
        "a": GRAPH.nodes[:, 0],
        "b": GRAPH.nodes[:, 1:],
        "truth": GRAPH.labels,
        "extra": np.ones(2),
    }
    files.savez(
        tmp_path / "g.npz", arrays | {"links": np.stack([GRAPH.senders, GRAPH.receivers], 1)}
    )
    with pytest.raises(InputError, match=r"data\.attributes\.nodes"):
        read(tmp_path / "g.npz")
    names = "data.attributes={nodes: [a, b], edge_index: links, labels: truth}"
    graph = read(tmp_path / "g.npz", names, "data.coordinates.phi_scale=0.5")
    for name in ("nodes", "senders", "receivers", "labels"):
        np.testing.assert_array_equal(getattr(graph, name), getattr(GRAPH, name))
    assert graph.coordinates == Coordinates(phi_scale=0.5)
    assert "arrays not read: extra" in caplog.text


def test_edge_features_either_way_round_unless_square(tmp_path):
    files.edge_index(GRAPH, tmp_path / "g.npz", edge_attr=GRAPH.edge_features.T)
    assert_same_graph(read(tmp_path / "g.npz"), GRAPH)
    square = GRAPH.take_edges(np.arange(4))
    files.edge_index(square, tmp_path / "g.npz", edge_attr=square.edge_features.T)
    with pytest.raises(InputError, match=r"g\.npz: edge_attr is 4 by 4.*edge_feature_layout"):
        read(tmp_path / "g.npz")
    assert_same_graph(read(tmp_path / "g.npz", "data.edge_feature_layout=features_first"), square)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones(8)}, r"y has shape \(8,\), but there are 9 edges"),
        ({"y": np.ones(6)}, r"y has shape \(6,\), but there are 9 edges"),
        ({"X": np.full((6, 3), np.nan)}, "X must have no NaN"),
        ({"Ri_rows": np.full(9, 6)}, "Ri_rows must be in range for 6 nodes"),
        ({"Ro_cols": np.zeros(9, int)}, "Ro_cols must name each edge once"),
        ({"Ro_cols": None}, "has no array 'Ro_cols'"),
        ({"pid": np.ones(5)}, r"pid has shape \(5,\), but there are 6 nodes"),
        ({"Ra": np.ones((4, 8))}, r"Ra has shape \(4, 8\)"),
        ({"X": np.array([["a"] * 3] * 6)}, "X must be an array of numbers"),
    ],
)
def test_a_broken_array_names_the_file_the_field_and_the_cause(tmp_path, change, message):
    files.incidence(GRAPH, tmp_path / "g.npz", **change)
    with pytest.raises(InputError, match=f"g.npz: {message}"):
        read(tmp_path / "g.npz")


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_in_a_file_is_executed(tmp_path):
    trap = Trap(tmp_path / "ran")
    files.edge_index(GRAPH, tmp_path / "g.npz", y=np.array(trap))
    files.torch_save(files.index_arrays(GRAPH) | {"note": trap}, tmp_path / "g.pt")
    (tmp_path / "bare.pt").write_bytes(pickle.dumps(trap))
    for name, message in (
        ("g.npz", "mkdir.*allow-list"),
        ("g.pt", "mkdir.*allow-list"),
        ("bare.pt", "bare pickle"),
    ):
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("rows", "message"),
    [(10**12, "past the limit"), (10**8, "limit of 20,000,000 rows"), (10**7, "truncated")],
)
def test_a_small_file_that_declares_a_huge_array(tmp_path, rows, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (rows, 3)}
    )
    files.edge_index(GRAPH, tmp_path / "g.npz", x=None)
    with zipfile.ZipFile(tmp_path / "g.npz", "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match=f"g.npz: x.*{message}"):
        read(tmp_path / "g.npz")


def test_a_small_pyg_file_that_declares_a_huge_tensor(tmp_path):
    files.pyg(GRAPH, tmp_path / "g.pt")
    with (
        zipfile.ZipFile(tmp_path / "g.pt") as source,
        zipfile.ZipFile(tmp_path / "h.pt", "w") as target,
    ):
        for name in source.namelist():  # x goes from 6 rows to 2**30
            target.writestr(name, source.read(name).replace(b"K\x06K\x03", b"J\0\0\0\x40K\x03"))
    with pytest.raises(InputError, match=r"x, of shape \(1073741824, 3\), .* past the limit"):
        read(tmp_path / "h.pt")


def test_a_gzip_that_unpacks_past_the_limit(tmp_path, monkeypatch):
    (tmp_path / "g.npz.gz").write_bytes(gzip.compress(b"PK" + bytes(10_000)))
    monkeypatch.setattr("heptrkx.data.formats.containers.MAX_BYTES", 5000)
    with pytest.raises(InputError, match="unpacks to more than the limit of 5,000"):
        read(tmp_path / "g.npz.gz")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    for name, write in files.WRITERS.items():
        write(GRAPH, folder / name)
    return folder


def damaged(raw, where, byte, cut):
    at = int(where * (len(raw) - 1))
    return raw[:at] if cut else raw[:at] + bytes([byte]) + raw[at + 1 :]


DAMAGE = (
    st.integers(0, 9999).map(lambda n: n * 7919 % 10_000 / 9999),
    st.integers(0, 255),
    st.booleans(),
)


@settings(max_examples=1500)
@given(st.sampled_from(list(files.WRITERS)), *DAMAGE)
def test_a_damaged_file_reads_right_or_gives_the_clear_error(written, name, where, byte, cut):
    path = written / "damaged"
    path.write_bytes(damaged((written / name).read_bytes(), where, byte, cut))
    try:
        graph = read(path)
    except InputError as error:
        assert str(error).startswith(str(path))
        return
    # A zip does not checksum its list of names, so an optional array can go missing.
    for field in ("nodes", "senders", "receivers", "labels", "edge_features"):
        if getattr(graph, field) is not None:
            np.testing.assert_array_equal(getattr(graph, field), getattr(GRAPH, field))


@settings(max_examples=1500)
@given(
    st.sampled_from([name for name in files.WRITERS if "tfrec" not in name]),
    st.integers(0, 9),
    *DAMAGE,
)
def test_damage_under_a_valid_checksum_never_crashes(written, name, entry, where, byte, cut):
    path = written / "rezipped"
    with zipfile.ZipFile(written / name) as source, zipfile.ZipFile(path, "w") as target:
        for at, member in enumerate(source.namelist()):
            raw = source.read(member)
            hit = at == entry % len(source.namelist())
            target.writestr(member, damaged(raw, where, byte, cut) if hit else raw)
    try:
        graphs = list(heptrkx.read_graphs(path))
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert all(graph.senders.max(initial=-1) < graph.n_nodes for graph in graphs)


@settings(max_examples=40)
@given(
    st.sampled_from(list(files.WRITERS)), st.integers(1, 12), st.integers(0, 12), st.integers(0, 99)
)
def test_any_small_graph_reads_back(written, name, n_nodes, n_edges, seed):
    width = n_edges + 1  # never square
    graph = random_graph(
        n_nodes, n_edges, seed, edge_features=np.arange(n_edges * width).reshape(n_edges, width)
    )
    files.WRITERS[name](graph, written / "any")
    assert_same_graph(read(written / "any"), graph)
