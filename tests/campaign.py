"""The fault campaign: SIGKILL at seeded random moments, then resume on the same and on other ranks.

`make campaign` runs it, and tests/distributed/test_faults.py a short one.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import heptrkx
from heptrkx.runs.folder import RunFolder
from tests.support import last_checkpoint, losses, metrics, run_jobs, started, wait_for_step

STEPS = 60
SETTINGS = {
    "model.steps": 2,
    "model.dropout": 0.1,
    "batching.graphs_per_step": 2,
    "train.max_steps": STEPS,
    "train.augment": "auto",
    "train.average_steps": 10,
    "output.checkpoint_steps": 4,
}
LAUNCHERS = {1: None, 2: "mpirun"}
MOMENTS = ("saving", "training", "saving", "training", "starting")


def kill(settings, ranks, moment, rng):
    folder = Path(settings["output.dir"])
    with started(LAUNCHERS[ranks], settings) as job:
        if moment == "starting":
            job.wait_until((folder / ".lease").exists)
            time.sleep(rng.uniform(0, 0.5))
        else:
            wait_for_step(folder, rng.randint(1, STEPS // 2))
            time.sleep(rng.uniform(0, 0.03))
        workers = job.workers()
        victims = rng.choice([workers, workers[:1], workers[-1:]])
        if moment == "saving":
            victims = workers[:1]
            freeze_while_saving(job, workers[0], folder / "checkpoints")
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        assert job.finish() != 0
    assert not (folder / "summary.json").exists(), "the run ended before it was killed"
    assert moment != "saving" or list(folder.glob("checkpoints/*.partial"))


def freeze_while_saving(job, writer, checkpoints):
    while job.process.poll() is None:
        if any(checkpoints.glob("*.partial")):
            writer.suspend()
            job.wait_until(lambda: writer.status() == psutil.STATUS_STOPPED)
            if any(checkpoints.glob("*.partial")):
                return
            writer.resume()
    raise AssertionError(f"no save was caught: {job.output}")


def campaign(folder, kills, seed=0):
    """Raises AssertionError at a run that differs. Returns what was done."""
    rng, store = random.Random(seed), folder / "events.h5"
    heptrkx.simulate(store, events=12, particles=300)

    def settings(name):
        return SETTINGS | {"data.train": str(store), "output.dir": str(folder / name)}

    plan = [(1 + at % 2, MOMENTS[at // 2 % len(MOMENTS)]) for at in range(kills)]
    jobs, resumed = {ranks: [f"straight-{ranks}"] for ranks in LAUNCHERS}, []
    for at, (ranks, moment) in enumerate(plan):
        kill(settings(f"same-{at}"), ranks, moment, rng)
        shutil.copytree(folder / f"same-{at}", folder / f"other-{at}")
        saved = RunFolder(folder / f"same-{at}").checkpoints.latest()
        resumed.append(saved.step if saved else 0)
        jobs[ranks].append(f"same-{at}")
        jobs[3 - ranks].append(f"other-{at}")
    for ranks, names in jobs.items():
        (folder / str(ranks)).mkdir()
        done = run_jobs(LAUNCHERS[ranks], {x: settings(x) for x in names}, folder / str(ranks))
        assert all(each[0].get("finished") for each in done.values()), done

    worst = 0.0
    for at, ((ranks, _), step) in enumerate(zip(plan, resumed, strict=True)):
        straight, same, other = (
            folder / x for x in (f"straight-{ranks}", f"same-{at}", f"other-{at}")
        )
        np.testing.assert_equal(last_checkpoint(same), last_checkpoint(straight), str(same))
        assert metrics(same) == metrics(straight), same
        assert events_seen(other) == events_seen(straight), other
        found, expected = (np.array(losses(x)[step : step + 5]) for x in (other, straight))
        worst = max(worst, np.abs(found / expected - 1).max())
    assert worst < 1e-4
    return {
        "kills": dict(Counter(f"{moment}, {ranks} rank(s)" for ranks, moment in plan)),
        "resumed_at": resumed,
        "largest_relative_difference_on_other_ranks": worst,
    }


def events_seen(folder):
    """Every event has its own size, so a step's edges tell which it took."""
    return [(x["step"], x["graphs"], x["edges"]) for x in metrics(folder) if "loss" in x]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(campaign(Path(scratch), arguments.kills, arguments.seed), indent=2))
    print("Every run that resumed on the same ranks ended with the same bits.")
