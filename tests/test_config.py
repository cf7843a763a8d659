import re
from pathlib import Path

import pytest

from heptrkx import InputError, load_config
from tests.support import ROOT

TEXT = "data:\n  train: ~/graphs\n  max_edges: 10_000\ntrain:\n  learning_rate: 1e-3\n  seed: 010\n"


@pytest.mark.parametrize(
    "raw",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n\r\n").encode(),
    ],
)
def test_yaml_as_people_write_and_save_it(tmp_path, raw):
    (tmp_path / "c.yaml").write_bytes(raw)
    config = load_config(tmp_path / "c.yaml", ["runtime.memory_budget=4GB", "train.max_steps=1e3"])
    assert config.data.train == [str(Path.home() / "graphs")]
    assert (config.data.max_edges, config.train.learning_rate, config.train.seed) == (
        10_000,
        1e-3,
        10,
    )
    assert (config.runtime.memory_budget, config.train.max_steps) == (4_000_000_000, 1000)


def test_overrides_merge_into_sections():
    config = load_config(
        {"train": {"epochs": 3}},
        ["train={seed: 4}", "data.coordinates.phi_scale=0.4", "data.train=*.npz"],
    )
    assert (config.train.epochs, config.train.seed, config.data.train) == (3, 4, ["*.npz"])
    assert (config.data.coordinates.phi_scale, config.data.coordinates.r_scale) == (0.4, 1000)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=3", "unknown key train.epoch; did you mean train.epochs?"),
        ("trian.epochs=3", "unknown key trian.epochs; did you mean train.epochs?"),
        ("max_nodes=3", "did you mean data.max_nodes?"),
        ("data.coordinates.phi_scal=1", "did you mean data.coordinates.phi_scale?"),
        ("train.epochs=0", "train.epochs is 0, but should be greater than or equal to 1"),
        ("train.epochs=yes", "train.epochs is True, but needs a number"),
        ("train.learning_rate=.nan", "train.learning_rate is nan"),
        ("batching.mode=padded", "'bucket', 'pad' or 'pack'"),
        ("batching.graphs_per_step=many", "batching.graphs_per_step is 'many'"),
        ("runtime.memory_budget=lots", "a size such as 4GB"),
        ("runtime.activations=invert", "needs model.reversible=true"),
        ("model.name=transformer", "model.name 'transformer' is none of"),
        ("data.coordinates={r: 1}", "data.coordinates: r, phi and z need three different"),
        ("train.epochs", "key=value"),
        ("train=5", "train is 5"),
    ],
)
def test_a_bad_setting_names_its_key(setting, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(None, [setting])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  seed: 1\n  seed: 2\n", "line 3: key 'seed' appears twice"),
        ("train: [\n", "not valid YAML"),
        ("- 1\n", "sections"),
        ("train:\n  sed: 1\n", "did you mean train.seed"),
        ("gnn_training:\n  prod_name: a\n", "tfrec_dir_local"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=f"c.yaml: .*{message}"):
        load_config(tmp_path / "c.yaml")


def test_the_shipped_configs_load():
    assert load_config(ROOT / "configs/gnn.yaml").data.train is None
    assert load_config(ROOT / "configs/trackml.yaml").data.train is not None
