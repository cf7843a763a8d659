"""configs/any_detector.yaml on the events of LHCb's vertex locator, by LHCb's matching."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.checkouts import ROOT, checked_out
from benchmarks.publish import machine, publish, table

PAGE, ROUNDS = "any-detector.md", 3


class Job(NamedTuple):
    checkout: Path
    sample: Path  # the start of its files' names
    run: Path
    options: tuple[str, ...] = ()

    def call(self, core: int, *line: object) -> dict[str, Any]:
        start = ["taskset", "-c", str(core), sys.executable, "-m", "heptrkx"]
        return json.loads(
            subprocess.check_output([*start, *map(str, line), "--json"], cwd=self.checkout)
        )

    def train(self, core: int) -> float:
        began, data = time.monotonic(), f"--set=data.train={self.sample}-train-hits.parquet"
        self.call(
            core,
            "train",
            "configs/any_detector.yaml",
            data,
            f"--set=output.dir={self.run}",
            *self.options,
        )
        return time.monotonic() - began

    def on_test_events(self, core: int, command: str, *options: object) -> dict[str, Any]:
        return self.call(
            core, command, self.run, "--data", f"{self.sample}-test-hits.parquet", *options
        )


def without_shared_hits(sample: Path, folder: Path) -> Path:
    """Give each hit to one particle, since the release refuses a hit that several have."""
    for part in ("train", "test"):
        hits = pd.read_parquet(f"{sample}-{part}-hits.parquet")
        hits.drop_duplicates(["event_id", "hit_id"]).to_parquet(folder / f"one-{part}-hits.parquet")
    return folder / "one"


def figures(job: Job, core: int, has_particles: bool) -> list[str]:
    by = ["--set=data.particle_columns=[isLong,pdg]"] * has_particles
    tracks = job.on_test_events(core, "evaluate", *by)["tracks"]
    lhcb, columns, groups = tracks["lhcb"], tracks.get("by_column", {}), []
    for name, is_chosen in (
        ("isLong", lambda x: x == 1),
        ("pdg", lambda x: abs(x) != 11),
        ("pdg", lambda x: abs(x) == 11),
    ):
        rows = [row for row in columns.get(name, ()) if is_chosen(row["value"])]
        found = sum(row["particles"] * row["lhcb_efficiency"] for row in rows)
        groups.append(f"{found / sum(row['particles'] for row in rows):.1%}" if rows else "")
    wrong = f"{lhcb['fake_rate']:.2%}", f"{lhcb['duplicate_rate']:.2%}"
    return [f"{tracks['particles']:,}", f"{lhcb['efficiency']:.1%}", *groups, *wrong]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the commit whose speed is held against ours")
    parser.add_argument("velo", type=Path, help="a folder with the files of run3 and upgrade2")
    arguments, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))[:2]
    run3, upgrade = arguments.velo.resolve() / "run3", arguments.velo.resolve() / "upgrade2"
    with tempfile.TemporaryDirectory() as name, checked_out(arguments.release) as earlier:
        work = Path(name)
        jobs = {
            "Run 3": Job(ROOT, run3, work / "run3"),
            "Upgrade 2, with `t`": Job(
                ROOT, upgrade, work / "timed", ("--set=data.hit_features=[t]",)
            ),
            "Upgrade 2, without": Job(ROOT, upgrade, work / "untimed"),
            "The release": Job(earlier, without_shared_hits(run3, work), work / "earlier"),
        }
        every, seconds = list(jobs.values()), list[float]()
        with ThreadPoolExecutor(len(cores)) as pool:
            for first in range(0, len(every), len(cores)):
                seconds += pool.map(Job.train, every[first:], cores)
        rows = [
            [name, *figures(job, cores[0], job.sample == run3), f"{own / 60:.1f}"]
            for (name, job), own in zip(list(jobs.items())[:-1], seconds, strict=False)
        ]
        rounds = [
            [
                job.on_test_events(cores[0], "reconstruct", "-o", work / "hits.csv")[
                    "seconds_per_event"
                ]
                for job in (every[0], every[-1])
            ]
            for _ in range(ROUNDS)
        ]
    ours, theirs = (1e3 * statistics.median(each) for each in zip(*rounds, strict=True))
    header = [
        "",
        "Particles",
        "Efficiency",
        "Long",
        "Not electrons",
        "Electrons",
        "Ghosts",
        "Clones",
    ]
    speed = (
        f"A Run 3 event takes {ours:.0f} ms on one core. A run of release {arguments.release} "
        f"takes {theirs:.0f} ms, which is {theirs / ours:.1f} times as long."
    )
    publish(
        PAGE,
        "velo",
        table([*header, "Minutes to train, on one core"], rows),
        speed,
        machine("tensorflow"),
    )


if __name__ == "__main__":
    main()
