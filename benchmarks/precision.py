"""What bfloat16 costs in accuracy: part of `make bench-quality`."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import heptrkx
from benchmarks.cases import in_fresh_process
from benchmarks.publish import machine, publish, table
from heptrkx.programs.running import bfloat16_method

STEPS = 700
PRECISIONS = ("float32", "bfloat16")


def rows_of(data: Path, trained_in: str) -> list[list[str]]:
    settings: dict[str, Any] = {f"data.{part}": data / part for part in ("train", "valid")}
    settings |= {"train.max_steps": STEPS, "train.validate_epochs": 1000}
    rows = []
    with tempfile.TemporaryDirectory() as run:
        heptrkx.train(None, settings | {"runtime.precision": trained_in, "output.dir": run})
        for scored_in in PRECISIONS:
            found = heptrkx.evaluate(
                run, data / "valid", overrides={"runtime.precision": scored_in}
            )
            figures = (f"{found[name]:.4f}" for name in ("efficiency", "purity", "loss"))
            rows.append([trained_in, scored_in, *figures])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and valid/")
    data = parser.parse_args().data
    rows = [row for each in PRECISIONS for row in in_fresh_process(rows_of, data, each)]
    publish(
        "speed.md",
        "precision",
        table(["Trained in", "Scored in", "Efficiency", "Purity", "Loss"], rows),
        f"The default model, after {STEPS} steps of one real 1 GeV graph, on the "
        f"validation graphs (`make bench-quality`). {machine('tensorflow')} There bfloat16 "
        f"multiplies by {bfloat16_method()}.",
    )


if __name__ == "__main__":
    main()
