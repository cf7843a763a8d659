"""What users' machines, shells and other jobs do to a command."""

import errno
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import heptrkx
from heptrkx import InputError
from tests.support import flags, launch, random_graph, small_run


@pytest.mark.parametrize("verb", ["train", "evaluate", "predict", "score_edges"])
@pytest.mark.parametrize("place", [0, 30], ids=["first", "among many"])
def test_a_huge_feature_is_an_error_that_names_the_event(small, tmp_path, verb, place):
    graphs = [random_graph(20, 40, seed) for seed in range(61)]
    heptrkx.convert(graphs, tmp_path / "good.h5")
    run = heptrkx.train(None, small_run(tmp_path / "good.h5", tmp_path / "run"))["dir"]
    graphs[place].nodes[7, 2] = 3e38
    heptrkx.convert(graphs, data := tmp_path / "bad.h5")
    uses = {
        "train": lambda: heptrkx.train(None, small_run(data, tmp_path / "other")),
        "evaluate": lambda: heptrkx.evaluate(run, data),
        "predict": lambda: heptrkx.predict(run, data, tmp_path / "out"),
        "score_edges": lambda: list(heptrkx.score_edges(run, data)),
    }
    with pytest.raises(InputError, match=rf"e{place} has a feature of 3e\+38"):
        uses[verb]()
    assert all(np.isfinite(np.load(x)["score"]).all() for x in tmp_path.glob("out/*.npz"))


def test_a_store_that_is_overwritten_during_a_run_stops_it(events, tmp_path, monkeypatch):
    from heptrkx.training.callbacks.stopping import StopRequests

    path = Path(shutil.copy(events, tmp_path / "s.h5"))
    with h5py.File(shutil.copy(events, tmp_path / "new.h5"), "r+") as file:
        file["edges/labels"][:] = 1

    def overwrite(_):
        path.write_bytes((tmp_path / "new.h5").read_bytes())

    monkeypatch.setattr(StopRequests, "stop_reason", overwrite)
    with pytest.raises(InputError, match=rf"{path}: .*changed"):
        heptrkx.train(None, small_run(path, tmp_path / "run") | {"train.max_steps": 50})


def test_an_event_too_large_to_simulate_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"would have [\d,]+ particles.*--particles \d+$"):
        heptrkx.simulate(tmp_path / "s.h5", events=1, particles=50_000_000)
    assert not list(tmp_path.iterdir())


ON_A_SMALL_DISK = """
mount -t tmpfs -o size=200k none "$0" && exec "$@"
"""


@pytest.mark.slow
def test_a_full_disk_is_named_as_the_cause(events, tmp_path):
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, str(tmp_path)]
    statuses, output = launch(
        mounted, ["-m", "heptrkx", "convert", events, "-o", tmp_path / "s.h5"]
    )
    assert statuses == [2], output
    assert output.endswith(f"{os.strerror(errno.ENOSPC)}\n")


def test_a_second_job_with_the_same_output_is_told_so(events, tmp_path, monkeypatch):
    from heptrkx.data import opening

    read, seen = opening.read_file, []

    def meanwhile(*given):
        seen.append(launch(None, ["-m", "heptrkx", "convert", events, "-o", tmp_path / "s.h5"]))
        return read(*given)

    monkeypatch.setattr(opening, "read_file", meanwhile)
    assert heptrkx.convert(events, tmp_path / "s.h5", workers=1)["graphs"] == 7
    assert seen == [([2], f"heptrkx: error: {tmp_path}/s.h5: another job is writing it\n")]


IN_A_READ_ONLY_HOME = """
mount -t tmpfs -o ro none "$0" && unset HEPTRKX_CACHE XDG_CACHE_HOME && HOME="$0" exec "$@"
"""


@pytest.mark.extended
def test_a_read_only_home_trains_and_names_the_variable(tmp_path):
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", IN_A_READ_ONLY_HOME]
    settings = {"simulation.events": 3, "simulation.particles": 20, "train.max_steps": 1}
    statuses, output = launch(
        [*mounted, str(tmp_path / "home")],
        ["-m", "heptrkx", "train", *flags(settings | {"output.dir": str(tmp_path / "run")})],
        env={"TMPDIR": str(tmp_path / "tmp")},
    )
    assert statuses == [0], output
    assert output.count("HEPTRKX_CACHE") == 1


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("01:30:00", 5400),
        ("1:30:00", 5400),
        ("00:08:09", 489),
        ("30:00", 1800),
        ("1-12", 129_600),
        ("1-12:30", 131_400),
        ("2-00:00:05", 172_805),
        ("90", 90),
    ],
)
def test_slurms_ways_of_writing_a_time(tmp_path, text, seconds):
    (tmp_path / "c.yaml").write_text(f"train:\n  time_limit: {text}\n")
    assert heptrkx.load_config(tmp_path / "c.yaml").train.time_limit == seconds
    assert heptrkx.load_config(None, [f"train.time_limit={text}"]).train.time_limit == seconds


def test_variables_in_paths_are_expanded_and_unset_ones_refused(events, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCRATCH", str(tmp_path / "scratch"))
    monkeypatch.setenv("EVENTS", str(events))
    heptrkx.train(None, small_run("${EVENTS}", "$SCRATCH/run"))
    heptrkx.predict("$SCRATCH/run", "$EVENTS", "$SCRATCH/out")
    assert sorted(x.name for x in tmp_path.glob("*/*")) == ["out", "run"]
    monkeypatch.delenv("SCRATCH")
    with pytest.raises(InputError, match="SCRATCH is not set"):
        heptrkx.train(None, small_run(events, "$SCRATCH/run"))
    assert [x.name for x in tmp_path.iterdir()] == ["scratch"]
