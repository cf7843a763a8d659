"""What can go wrong between ranks, with real Horovod and multi-worker processes."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from pandas import json_normalize

import heptrkx
from heptrkx.system.machine import cores_per_rank
from tests.support import (
    ROOT,
    flags,
    last_checkpoint,
    launch,
    losses,
    metrics,
    run_jobs,
    small_run,
)

pytestmark = [pytest.mark.slow, pytest.mark.cpu]

LONG = {"train.max_steps": 8}


@pytest.fixture(
    scope="module", params=["horovod", pytest.param("multi_worker", marks=pytest.mark.extended)]
)
def ranks(request, events, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    graphs = list(heptrkx.read_graphs(events))
    heptrkx.convert(graphs[:1], folder / "one.h5")
    huge = dataclasses.replace(graphs[1], nodes=graphs[1].nodes * [1, 1, 1e36], name="monster")
    heptrkx.convert([graphs[0], huge], folder / "huge.h5")
    weights = {"weight": np.full(huge.n_edges, 3e38)}
    heavy = dataclasses.replace(huge, nodes=graphs[1].nodes, edge_columns=weights)
    heptrkx.convert([graphs[0], heavy], folder / "overflow.h5")

    def job(name, more=None):
        return small_run(events, folder / name) | (more or {})

    stopped = job("resumed", LONG | {"rank 1": {"train.time_limit": 1e-6}})
    jobs = {
        "seven": job("seven", {"train.max_steps": 4, "batching.graphs_per_step": "auto"}),
        "one": job("one", {"data.train": str(folder / "one.h5")}),
        "straight": job("straight", LONG),
        "stopped": stopped,
        # Rank 1 is given a folder that does not exist, as on a node without the shared disk.
        "resumed": job("resumed", LONG | {"rank 1": {"output.dir": str(folder / "elsewhere")}}),
        "handed over": stopped | {"output.dir": str(folder / "handed over")},
        "missing": job("missing", {"rank 1": {"data.train": str(folder / "absent.npz")}}),
        "different": job("different", {"rank 1": {"train.seed": 5}}),
        "huge": job("huge", {"data.train": str(folder / "huge.h5")}),
        "overflow": job("overflow", {"data.train": str(folder / "overflow.h5")}),
    }
    return folder, jobs, run_jobs(request.param, jobs, folder)


def alone(jobs, name, folder):
    settings = {key: value for key, value in jobs[name].items() if key != "rank 1"}
    return heptrkx.train(None, settings | {"output.dir": folder, "batching.graphs_per_step": 2})


@pytest.mark.parametrize(("name", "graphs"), [("seven", 7), ("one", 5)])
def test_uneven_events_count_once_and_match_one_process(ranks, tmp_path, events, name, graphs):
    folder, jobs, _ = ranks
    lines = [line for line in metrics(folder / name) if "loss" in line]
    assert sum(line["graphs"] for line in lines) == graphs
    if name == "seven":
        assert sum(line["edges"] for line in lines) == heptrkx.inspect(events)["edges"]
    alone(jobs, name, tmp_path)
    np.testing.assert_allclose(losses(folder / name), losses(tmp_path), rtol=1e-4)


def test_cores_are_shared_out(ranks):
    assert [rank["threads"] for rank in ranks[2]["seven"]] == [cores_per_rank(2)] * 2


def test_a_time_limit_on_one_rank_stops_both_at_one_step(ranks):
    assert [(r["steps"], r["stopped_by"]) for r in ranks[2]["stopped"]] == [
        (1, "train.time_limit")
    ] * 2


def test_resuming_is_exact_when_only_rank_0_sees_the_checkpoint(ranks):
    folder = ranks[0]
    assert not (folder / "elsewhere").exists()
    assert losses(folder / "resumed") == losses(folder / "straight")
    np.testing.assert_equal(
        last_checkpoint(folder / "resumed"), last_checkpoint(folder / "straight")
    )


def test_one_process_resumes_a_run_of_two(ranks):
    folder, jobs, _ = ranks
    assert alone(jobs, "handed over", folder / "handed over")["ranks"] == 1
    np.testing.assert_allclose(
        losses(folder / "handed over"), losses(folder / "straight"), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("missing", ["rank 1", "absent.npz", "no such file"]),
        ("different", ["rank 1", "train.seed"]),
        ("huge", ["monster has a feature of"]),
        ("overflow", ["not finite on event monster."]),
    ],
)
def test_a_problem_on_one_rank_raises_on_both(ranks, name, words):
    first, second = (rank["error"] for rank in ranks[2][name])
    assert first == second
    assert all(word in first for word in words)
    assert not (ranks[0] / name / "checkpoints").exists()


@pytest.mark.extended
def test_bad_input_under_a_launcher_is_one_message_and_status_2(small):
    arguments = ["scripts/hvd_distributed.py", "--max-nodes", 3, *flags(small)]
    statuses, output = launch("horovod", arguments)
    assert statuses == [2]
    assert output.count("data.max_nodes=3 leaves none") == 1
    assert "Traceback" not in output


@pytest.mark.extended
def test_a_launcher_from_another_mpi_is_named(small):
    """Open MPI does not know MPICH's variables, so Horovod really does come up alone."""
    mpich = {"PMI_RANK": "0", "PMI_SIZE": "2", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "2"}
    statuses, output = launch(None, ["scripts/hvd_distributed.py", *flags(small)], env=mpich)
    assert statuses == [2]
    assert "started 2 processes, but Horovod sees a world of 1" in output
    assert "MPI mismatch" in output


def test_evaluation_on_two_ranks_equals_one(ranks, events):
    run = ranks[0] / "straight"
    arguments = ["-m", "heptrkx", "evaluate", run, "--data", events, "--json"]
    line = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2", sys.executable]
    done = subprocess.run([*line, *arguments], capture_output=True, check=True, cwd=ROOT)
    found, expected = json.loads(done.stdout), heptrkx.evaluate(run, events)
    assert found.pop("track_bins") == expected.pop("track_bins")
    assert found["tracks"].pop("stages") == expected["tracks"].pop("stages")
    for part in (lambda x: x["tracks"], lambda x: x["tracks"]["ceiling"]):
        assert part(found).pop("by_pt") == part(expected).pop("by_pt")
    found, expected = (json_normalize(each).iloc[0].to_dict() for each in (found, expected))
    assert found == pytest.approx(expected)
