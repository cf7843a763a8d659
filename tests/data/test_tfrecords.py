"""The original trainer's records and YAML. graph_nets joins the graphs and TensorFlow writes."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from graph_nets import utils_tf

import heptrkx
from tests.support import random_graph


def joined(graphs, padding=None):
    """Inputs with the one column of zeros that stands for no edge features, and targets."""
    dicts = [
        {"nodes": x.nodes, "edges": np.float32(x.labels)[:, None], "globals": np.zeros(1, "f4")}
        | {"senders": x.senders, "receivers": x.receivers}
        for x in graphs
    ]
    if padding:
        nodes, edges = padding
        dicts.append(
            {"nodes": np.zeros((nodes, 3), "f4"), "edges": np.zeros((edges, 1), "f4")}
            | dict.fromkeys(("senders", "receivers"), np.zeros(edges, int))
            | {"globals": np.zeros(1, "f4")}
        )
    targets = utils_tf.data_dicts_to_graphs_tuple(dicts)
    return targets.replace(edges=tf.zeros_like(targets.edges)), targets


def edge_slices(pair, size):
    """As `split_edge` has it: all the nodes in each record, and one count of its edges."""
    for start in range(0, len(pair[0].senders), size):
        rows = slice(start, start + size)
        yield [
            x.replace(
                edges=x.edges[rows],
                senders=x.senders[rows],
                receivers=x.receivers[rows],
                n_edge=tf.constant([len(x.senders[rows])]),
            )
            for x in pair
        ]


def write(path, pairs, batch_dimension=False, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for pair in pairs:
            example = tf.train.Example()
            for side, graph in zip(("IN", "OUT"), pair, strict=True):
                for name, value in graph._asdict().items():
                    serialised = tf.io.serialize_tensor(value[None] if batch_dimension else value)
                    example.features.feature[f"{name}_{side}"].bytes_list.value.append(
                        serialised.numpy()
                    )
            writer.write(example.SerializeToString())


REGIONS = [random_graph(9, 20, 1), random_graph(5, 7, 2), random_graph(12, 30, 3)]


def arrays(graphs):
    return [[x.tolist() for x in (g.nodes, g.senders, g.receivers, g.labels)] for g in graphs]


@pytest.mark.parametrize("regions", [1, 2, 3])
@pytest.mark.parametrize("padding", [None, (4, 6), (0, 0)])
@pytest.mark.parametrize("layout", ["plain", "split", "batch dimension", "gzip"])
def test_every_region_is_read_and_only_padding_is_dropped(tmp_path, regions, padding, layout):
    events = [REGIONS[:regions], REGIONS[::-1][:regions]]
    pairs = [joined(event, padding) for event in events]
    if layout == "split":
        pairs = [part for pair in pairs for part in edge_slices(pair, 11)]
    write(tmp_path / "a.tfrec", pairs, layout == "batch dimension", "GZIP" * (layout == "gzip"))
    found = list(heptrkx.read_graphs(tmp_path / "a.tfrec"))
    assert arrays(found) == arrays(events[0] + events[1])
    assert found[-1].name == "a_000001" + (f"_g00{regions - 1}" if regions > 1 else "")


def test_a_memory_budget_is_held_against_a_record_and_not_the_file(tmp_path):
    write(path := tmp_path / "a.tfrec", [joined(REGIONS[:1], None)] * 200)
    budget = 300_000_000 + path.stat().st_size // 10
    assert heptrkx.convert(path, tmp_path / "a.h5", memory_budget=budget)["graphs"] == 200
    with pytest.raises(heptrkx.InputError, match="needs a memory budget"):
        heptrkx.convert(path, tmp_path / "b.h5", memory_budget=300_000_100)


YAML = """
make_graph:
  hits_dir: inputs
gnn_training:
  tfrec_dir_cloud: gs://
  tpu_output_dir: gs://
  tfrec_dir_local: {folder}/records
  tfrec_name: doublets_
  output_dir: {folder}/out
  prod_name: try
  model_name: {model}
  node_features: [x, y, z]
  edge_features:
  parameters:
    batch_size:
    n_iters: 2
    learning_rate: 0.001
    epochs: 1
    real_weight: 2.0
    fake_weight: 1.0
"""


@pytest.fixture
def original(events, tmp_path):
    """Writes its config for a model's name. The records have x, y and z in mm."""
    (tmp_path / "records").mkdir()
    graphs = [
        dataclasses.replace(x, nodes=heptrkx.Cartesian().features(*x.coordinates.of(x.nodes)))
        for x in heptrkx.read_graphs(events)
    ]
    write(tmp_path / "records/doublets_0.tfrec", [joined([x], (3, 5)) for x in graphs])

    def config(model, without="nothing"):
        lines = YAML.format(folder=tmp_path, model=model).splitlines()
        (tmp_path / "config.yaml").write_text("\n".join(x for x in lines if without not in x))
        return tmp_path / "config.yaml"

    return config


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("vary2", "heptrkx"),
        ("vary3", "vary3"),
        ("grevnet", "interaction"),
        ("default", "heptrkx-default"),
    ],
)
def test_its_yaml_and_model_names_train_on_the_fast_engine(original, caplog, theirs, ours):
    config = heptrkx.load_config(original(theirs))
    assert (config.model.name, config.model.reversible) == (ours, theirs == "grevnet")
    summary = heptrkx.train(config)
    assert (summary["engine"], summary["finished"]) == ("fused", True)
    assert "coordinates: x, y, z = columns 0, 1, 2 x 1\n" in caplog.text
    assert "the one edge feature is all zeros" in caplog.text


@pytest.mark.parametrize("name", ["vary2", "vary3", "grevnet"])
def test_its_model_names_work_as_a_setting_too(original, name):
    theirs = heptrkx.load_config(original(name), {"model.steps": None}).model
    assert heptrkx.load_config(None, {"model.name": name}).model == theirs


def test_any_other_name_is_the_default_model_and_the_log_says_so(original, caplog):
    assert heptrkx.load_config(original("very2")).model.name == "heptrkx-default"
    assert "unknown model name 'very2'" in caplog.text


def test_without_a_folder_of_records_it_says_how_to_name_them(original, tmp_path):
    path = original("vary2", without="tfrec_dir")
    with pytest.raises(heptrkx.InputError, match=r"config\.yaml: .*--set data\.train=FOLDER$"):
        heptrkx.load_config(path)
    assert heptrkx.plan(path, overrides={"data.train": tmp_path / "records"})["graphs"] == 6
