"""Training each of several cases with three seeds, two runs at a time on a thread each."""

import multiprocessing
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

SEEDS = (0, 1, 2)
Settings = dict[str, Any]
T = TypeVar("T")


def for_each_seed(
    cases: Mapping[str, Settings], measure: Callable[[Settings], T], folder: Path
) -> dict[str, list[T]]:
    """The runs start in the order of the cases, and are left in `folder` as name0 and so on."""

    def of_run(name: str, seed: int) -> Settings:
        own = {"runtime.threads": 1, "train.seed": seed, "output.dir": folder / f"{name}{seed}"}
        return cases[name] | own

    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        jobs = {name: [pool.submit(measure, of_run(name, x)) for x in SEEDS] for name in cases}
        return {name: [job.result() for job in own] for name, own in jobs.items()}
