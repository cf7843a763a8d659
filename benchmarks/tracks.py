"""What configs/trackml.yaml reaches on two cores, and each track builder with that model."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import heptrkx
from benchmarks import turns
from benchmarks.publish import DOCS, machine, publish, table

BUILDERS = ("components", "junctions", "walk")
EARLY_STEPS = 70


def trained(data: Path, folder: str, *settings: str) -> float:
    """Returns the seconds that the whole command took."""
    flags = [f"data.train={data / 'train'}", f"data.valid={data / 'valid'}", f"output.dir={folder}"]
    command = ["horovodrun", "-np", "2", sys.executable, "scripts/hvd_distributed.py"]
    command += ["configs/trackml.yaml", *(f"--set={each}" for each in (*flags, *settings))]
    began = time.perf_counter()
    subprocess.run(command, cwd=DOCS.parent, env=turns.environment(), check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and valid/")
    parser.add_argument("--keep", help="a new folder to leave the run in")
    arguments = parser.parse_args()
    data = arguments.data.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        run, early = arguments.keep or f"{scratch}/run", f"{scratch}/early"
        seconds = trained(data, run, "train.time_limit=600")
        trained(data, early, f"train.max_steps={EARLY_STEPS}")
        summary, rows = json.loads(Path(run, "summary.json").read_text()), []
        for builder in BUILDERS:
            full, weak = (
                heptrkx.evaluate(each, data / "valid", overrides={"tracks.builder": builder})[
                    "tracks"
                ]
                for each in (run, early)
            )
            cells = (
                f"{x['efficiency']:.4f}, {x['fake_rate']:.4f}"
                for x in (full, full["ceiling"], weak)
            )
            rows.append([f"`{builder}`", *cells])
    valid = summary["valid"]
    publish(
        "physics.md",
        "result",
        f"`configs/trackml.yaml` on two Horovod ranks takes {seconds:.0f} s for its "
        f"{summary['steps']:,} steps, start-up included. At a score of 0.5 it reaches edge "
        f"efficiency {valid['efficiency']:.4f} and purity {valid['purity']:.4f}. Its tracks, as "
        "double-majority efficiency and fake rate:",
        table(["Builder", "The model", "True labels", f"A model of {EARLY_STEPS} steps"], rows),
        machine("tensorflow", "horovod"),
    )


if __name__ == "__main__":
    main()
