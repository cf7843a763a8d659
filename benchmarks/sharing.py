"""Ranks that share a graph: one large event on two ranks, and the real graphs on eight."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import heptrkx
from benchmarks import turns
from benchmarks.cases import LARGE, simulated_event
from benchmarks.publish import DOCS, machine, publish, table
from benchmarks.scaling import ALONE, MPIRUN

_ROUNDS, _TURN = 10, 3.0  # seconds
_CONFIG = DOCS.parent / "configs/trackml.yaml"
_EIGHT = ["horovodrun", "-np", "8", "-H", "localhost:8"]
# Prints the seconds that a step of the default model would spend summing messages across ranks:
# for each of four hops, forwards and backwards, two sums of 32 floats a node.
_SUMMING = """
import sys, timeit, statistics, tensorflow as tf, horovod.tensorflow as hvd
hvd.init()
sums = tf.ones([int(sys.argv[1]), 2 * 32])
times = timeit.repeat(lambda: hvd.allreduce(sums, op=hvd.Sum), number=2 * 4, repeat=15)
if hvd.rank() == 0:
    print(statistics.median(times))
"""


def losses_in(folder: Path | str) -> np.ndarray:
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    steps = (json.loads(line) for line in lines if line.endswith("}"))
    return np.array([step["loss"] for step in steps if "loss" in step])


def differences(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    steps = min(len(one), len(other))
    return np.abs(one[:steps] / other[:steps] - 1)


def one_large_event(folder: Path) -> None:
    """Were node messages summed across ranks, each would have all nodes and half of the edges."""
    event = simulated_event(LARGE)
    halved = event.take_edges(np.arange(event.n_edges // 2))
    settings = {}
    for name, graph in (("whole", event), ("halved", halved)):
        heptrkx.convert([graph], folder / f"{name}.h5")
        settings[name] = [f"data.train={folder / name}.h5", "batching.graphs_per_step=1"]
        settings[name] += ["train.schedule=constant", "distributed.mode=horovod"]
    with ExitStack() as stack:
        first, second, both = (
            stack.enter_context(turns.paused(each, settings["whole"])) for each in (*ALONE, MPIRUN)
        )
        halves = [stack.enter_context(turns.paused(each, settings["halved"])) for each in ALONE]
        cases = {"first": [first], "pieces": [both], "second": [second], "halves": halves}
        rates = turns.take_turns(cases, _ROUNDS, _TURN)
        apart = differences(losses_in(both.folder), losses_in(first.folder))[:20]
    alone = (rates["first"] + rates["second"]) / 2
    command = [*MPIRUN, sys.executable, "-c", _SUMMING, str(event.n_nodes)]
    summing = float(subprocess.check_output(command, env=turns.environment()))
    rows = {
        "1 rank on 1 core": alone,
        "2 ranks on a core each, in pieces with a halo": rates["pieces"],
        "2 jobs with all nodes and half of the edges, which sum nothing": rates["halves"],
        f"The same, plus the measured {summing * 1e3:.0f} ms of summing node messages": 1
        / (1 / rates["halves"] + summing / event.n_edges),
    }
    plan = heptrkx.plan(None, 2, settings["whole"])
    publish(
        "distributed.md",
        "sharing",
        table(
            ["Job", "Speed against 1 core"],
            [
                (name, "1" if rate is alone else turns.ratio_of(rate, alone))
                for name, rate in rows.items()
            ],
        ),
        f"One simulated event of {event.n_edges:,} edges a step, to which the halos add up to "
        f"{plan['halo_share']:.0%}. The first {len(apart)} losses agree to {apart.max():.0e}. "
        + machine("tensorflow", "horovod"),
    )


def eight_ranks(data: Path, folder: Path) -> None:
    settings = [f"data.train={data / 'train'}", f"data.valid={data / 'valid'}"]
    rate = np.float32(heptrkx.plan(_CONFIG, 1, settings)["learning_rate"])
    nudged = float(np.nextafter(rate, np.float32(1)))
    jobs = {
        "1 process": ([], []),
        "8 Horovod ranks": (_EIGHT, []),
        "1 process, learning rate nudged": ([], [f"train.learning_rate={nudged}"]),
        "1 process on 1 thread": ([], ["runtime.threads=1"]),
    }
    rows = []
    for at, (name, (launcher, more)) in enumerate(jobs.items()):
        command = turns.train_command(launcher, [*settings, *more], str(folder / str(at)))
        subprocess.run([*command, _CONFIG], check=True, env=turns.environment())
        summary = json.loads((folder / f"{at}/summary.json").read_text())
        apart = differences(losses_in(folder / str(at)), losses_in(folder / "0"))
        errors = (f"{apart[:steps].max():.0e}" if at else "" for steps in (10, 100, None))
        final = summary["valid"]["loss"], summary["valid"]["efficiency"]
        rows.append((name, summary["idle_ranks"], *errors, *(f"{x:.5f}" for x in final)))
    header = ["Job", "Idle ranks", "10 losses agree to", "100 losses", f"All {len(apart):,}"]
    header += ["Validation loss", "Edge efficiency"]
    publish("distributed.md", "eight ranks", table(header, rows), machine("tensorflow", "horovod"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the real 1 GeV graphs")
    parser.add_argument("--only", choices=("two", "eight"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.only != "eight":
            one_large_event(Path(scratch))
        if given.only != "two":
            eight_ranks(given.data, Path(scratch))
