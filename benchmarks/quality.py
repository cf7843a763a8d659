"""What reversible steps and a shallow halo cost in accuracy: `make bench-quality`."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import heptrkx
from benchmarks.cases import in_fresh_process
from benchmarks.publish import machine, publish, table
from heptrkx.loading.selection import select
from heptrkx.settings.loading import with_defaults
from heptrkx.tasks.task import make_task

MODEL_STEPS, HALO_STEPS, PIECE_EDGES = 1400, 350, 15_000
MODELS = {
    "default": {},
    "reversible, additive, `invert`": {"model.reversible": True, "runtime.activations": "invert"},
}


def trained(settings: dict[str, Any]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        own = {"output.dir": folder, "train.validate_epochs": 1000}
        valid = heptrkx.train(None, settings | own)["valid"]
    return [f"{valid[name]:.4f}" for name in ("efficiency", "purity", "loss")]


def added_edges(settings: dict[str, Any]) -> str:
    config = with_defaults(heptrkx.load_config(None, settings))
    pieces = select(config, make_task(config)).subgraphs
    return f"{pieces.n_edges.sum() / pieces.dataset.n_edges.sum() - 1:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and valid/")
    folder = parser.parse_args().data
    data: dict[str, Any] = {f"data.{part}": folder / part for part in ("train", "valid")}
    figures = ["Efficiency", "Purity", "Loss"]

    rows = [
        [name, *in_fresh_process(trained, data | model | {"train.max_steps": MODEL_STEPS})]
        for name, model in MODELS.items()
    ]
    about = f"After {MODEL_STEPS:,} steps of one event. {machine('tensorflow')}"
    publish("memory.md", "reversible", table(["Model", *figures], rows), about)

    rows = []
    for halo in (0, 1, 2, 4):
        split = {"data.oversize": "split", "data.max_edges": PIECE_EDGES, "data.halo": halo}
        settings = data | split | {"train.max_steps": HALO_STEPS}
        rows.append([str(halo), added_edges(settings), *in_fresh_process(trained, settings)])
    about = (
        f"The default model, whose depth is 4, after {HALO_STEPS} steps on events cut into pieces "
        f"of at most {PIECE_EDGES:,} edges, and validated on whole events."
    )
    publish("memory.md", "halo", table(["Halo", "Edges added", *figures], rows), about)


if __name__ == "__main__":
    main()
