"""Training speed of this checkout beside another commit's, taking turns on the same cores."""

import argparse
import subprocess
import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path

import numpy as np

from benchmarks.publish import table
from benchmarks.turns import paused, take_turns

ROOT = Path(__file__).parent.parent
TURN = 0.3  # seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="such as a release")
    parser.add_argument("data", type=Path, help="a folder with train/")
    parser.add_argument("--rounds", type=int, default=150)
    arguments = parser.parse_args()
    real = f"data.train={arguments.data.resolve() / 'train'}"
    two_ranks = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    cases: dict[str, tuple[list[str], list[str]]] = {
        "The default model": ([], [real]),
        "The default model, two ranks": (two_ranks, [real]),
        "Tiny graphs, where Python's share is largest": ([], ["simulation.particles=50"]),
    }
    rows = []
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "archive", arguments.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        for name, (launcher, settings) in cases.items():
            with ExitStack() as stack:
                jobs = {}
                for side, folder in (("theirs", other), ("ours", ROOT)):
                    with chdir(folder):  # `python -m` takes the package from there
                        jobs[side] = [stack.enter_context(paused(launcher, settings))]
                rates = take_turns(jobs, arguments.rounds, TURN)
            ratios = rates["ours"] / rates["theirs"]
            error = ratios.std(ddof=1) / np.sqrt(len(ratios))
            speeds = (f"{rates[side].mean():,.0f}" for side in rates)
            rows.append([name, *speeds, f"{ratios.mean():.3f} ± {error:.3f}"])
    print(table(["Edges a second", arguments.commit, "This checkout", "Ratio"], rows))


if __name__ == "__main__":
    main()
