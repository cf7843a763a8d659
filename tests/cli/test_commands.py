import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import yaml

from heptrkx.cli import COMMANDS, main
from tests.data import files
from tests.support import command, flags, launch, losses, random_graph

pytestmark = pytest.mark.cpu


@pytest.mark.parametrize("name", [each.example.split()[1] for each in COMMANDS])
def test_help_has_an_example(capsys, name):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    example = capsys.readouterr().out.rpartition("example:")[2]
    assert shlex.split(example)[:2] == ["heptrkx", name]


@pytest.mark.parametrize("as_json", [True, False])
def test_from_raw_files_to_metrics(capsys, tmp_path, monkeypatch, as_json):
    monkeypatch.chdir(tmp_path)
    settings = "--set data.train=b.h5 --set model.steps=1 --set train.epochs=1 --set output.dir=run"
    for line, key, words in (
        ("simulate -o raw --events 3 --particles 50 --raw", "hits", "hits"),
        ("simulate -o s.h5 --events 2 --particles 50 --seed 3", "true_edges", "true edges"),
        ("build-graphs raw -o b.h5", "efficiency", "cuts aim at"),
        ("convert s.h5 b.h5 -o both.h5", "graphs", "graphs"),
        ("inspect both.h5 --max-nodes 200", "dropped", "####"),
        (f"plan --ranks 2 {settings}", "balance", "predicted peak"),
        (f"train {settings}", "edges_per_second", "valid purity"),
        ("evaluate run --data s.h5 b.h5", "auc", "efficiency"),
        ("predict run --data b.h5 -o out", "tracks", "tracks"),
    ):
        status, out, _ = command(capsys, *line.split(), *["--json"] * as_json)
        assert status == 0
        assert key in json.loads(out) if as_json else words in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.yaml", "absent.yaml: cannot read"),
        ("train --set data.train=absent", "data.train: absent: no such file"),
        ("train --set data.train=*.tfrec", "matches no file"),
        ("train --set data.train=empty", "has no graph files"),
        ("train --set data.train=corrupt.npz", "corrupt.npz: the file is damaged"),
        ("train --set data.train=range.npz", "range.npz: edge_index must be in range"),
        ("train --set data.train=nan.npz", "nan.npz: x must have no NaN"),
        ("train --set data.train=bare.npz", "no edge labels"),
        ("train --set train.epoch=3", "did you mean train.epochs"),
        ("train --set simulation.events=3 --max-edges 5", "data.max_edges=5 leaves none"),
        ("plan --max-nodes 0", "data.max_nodes is 0"),
        ("plan --ranks 0", "at least 1"),
        ("inspect nan.npz nan.npz", "named twice"),
        ("simulate -o s.h5 --events 0", "simulation.events is 0"),
        ("build-graphs empty -o s.h5", "has no raw events"),
        ("evaluate empty --data bare.npz", "not a run folder"),
    ],
)
def test_bad_input_is_status_2_and_one_message(capsys, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    graph = random_graph(4, 5)
    (tmp_path / "empty").mkdir()
    (tmp_path / "corrupt.npz").write_bytes(b"PK\3\4 and no more")
    files.edge_index(graph, "range.npz", edge_index=np.full((2, 5), 4))
    files.edge_index(graph, "nan.npz", x=np.full((4, 3), np.nan))
    files.edge_index(graph, "bare.npz", y=None)
    status, out, err = command(capsys, *line.split(), "-v", "ERROR")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "runs").exists()


@pytest.fixture
def records(tmp_path):
    graph = random_graph(20, 60, edge_features=np.zeros((60, 1)))
    files.tfrecord(graph, tmp_path / "doublets_0.tfrec", padding=(5, 20), copies=10)
    return tmp_path


@pytest.mark.slow
def test_the_originals_flags(records):
    line = (
        f"scripts/hvd_distributed.py --train-files {records}/doublets* "
        f"--eval-files {records}/*.tfrec --job-dir {records}/job "
        "-d --train-batch-size 2 --eval-batch-size 1 --num-iters 2 "
        "--learning-rate 1e-3 --num-epochs 2 --model-name vary2 --real-edge-weight 3 "
        "--fake-edge-weight 0.5 --num-eta-bins 1 --num-phi-bins 1 -v INFO --max-nodes 20"
    )
    statuses, output = launch("horovod", line.split())
    assert statuses == [0], output
    assert "--num-phi-bins has no effect" in output
    config = yaml.safe_load((records / "job/config.yaml").read_text())
    assert (config["model"]["name"], config["model"]["steps"]) == ("heptrkx", 2)
    assert config["batching"]["graphs_per_step"] == 4
    train = config["train"]
    assert (train["learning_rate"], train["true_edge_weight"], train["fake_edge_weight"]) == (
        1e-3,
        3,
        0.5,
    )
    assert len(losses(records / "job")) == 6


@pytest.mark.slow
def test_the_originals_yaml_on_the_padded_path(records):
    (records / "old.yaml").write_text(
        f"""
make_graph:
  out_graph: elsewhere
gnn_training:
  tfrec_dir_local: {records}
  tfrec_name: doublets
  output_dir: {records}/out
  prod_name: v1
  model_name: vary2
  parameters:
    {{batch_size: 3, n_iters: 1, learning_rate: 1e-3, real_weight: 2, fake_weight: 1, epochs: 2}}
"""
    )
    statuses, output = launch(None, ["scripts/train_nx_graph_tpu.py", records / "old.yaml"])
    assert statuses == [0], output
    assert "ignored: make_graph" in output
    summary = json.loads((records / "out/v1/summary.json").read_text())
    assert (summary["steps"], summary["mode"], summary["engine"], summary["compilations"]) == (
        6,
        "mirrored",
        "xla",
        1,
    )


@pytest.mark.slow
def test_a_tpu_that_is_not_there_is_an_error_and_no_fallback(small):
    """On a machine that has none, `local` is looked for without the network."""
    statuses, output = launch(
        None, ["scripts/train_nx_graph_tpu.py", "--tpu", "local", *flags(small)]
    )
    assert statuses == [2], output
    assert "distributed.tpu=local: cannot reach it" in output


def test_a_reader_that_has_gone_is_no_error(events):
    reading, writing = os.pipe()
    os.close(reading)
    line = [sys.executable, "-m", "heptrkx", "inspect", events]
    done = subprocess.run(line, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
