"""The default model rebuilt from `heptrkx.layers`, beside the built-in one, as whole jobs."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import heptrkx
from benchmarks import turns
from benchmarks.cases import LARGE, LARGE_EVENT, REAL_GRAPHS, simulated_event
from benchmarks.publish import machine, publish, table

_OWN = "model.name=examples.own_model:Net"
_JOBS = {
    "`interaction`": [],
    "`examples/own_model.py`": [_OWN],
    "The same on the `tf` engine": [_OWN, "runtime.engine=tf"],
}
_ROUNDS = 10


def rows_for(name: str, data: Path, turn: float) -> list[tuple[str, ...]]:
    with ExitStack() as stack:
        jobs = {
            job: [stack.enter_context(turns.paused([], [f"data.train={data}", *settings]))]
            for job, settings in _JOBS.items()
        }
        rates = turns.take_turns(jobs, _ROUNDS, turn)
    first = next(iter(rates.values()))
    return [
        (name, job, "1" if rate is first else turns.ratio_of(rate, first))
        for job, rate in rates.items()
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        heptrkx.convert([simulated_event(LARGE)], large := Path(folder, "large.h5"))
        rows = rows_for(REAL_GRAPHS, Path(sys.argv[1]) / "train", 1.0)
        rows += rows_for(LARGE_EVENT, large, 2.5)
    header = ["Data", "Model", "Speed against the built-in"]
    publish("ideas.md", "own model", table(header, rows), machine("tensorflow"))
