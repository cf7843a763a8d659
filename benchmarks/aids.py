"""Each aid to training, off and on, in the situation that it is meant for."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import logit

import heptrkx
from benchmarks.publish import machine, publish, table
from benchmarks.seeds import SEEDS, Settings, for_each_seed

STIFF = 1.0  # GeV


def trained(settings: Settings) -> dict[str, float]:
    summary = heptrkx.train(None, {"train.validate_epochs": 999} | settings)
    found = {"loss": summary["valid"]["loss"], "best": summary["best"]["loss"]}
    if "simulation.events" in settings:
        found["stiff"] = stiff_loss(summary["dir"], settings["data.valid"])
    return found


def stiff_loss(run: str, data: Path) -> float:
    """The loss on fake edges and on those of particles above STIFF."""
    losses = []
    scored = heptrkx.score_edges(run, data)
    for graph, (_, scores) in zip(heptrkx.read_graphs(data), scored, strict=True):
        assert graph.labels is not None
        particles = graph.particle_columns
        stiff = particles["particle_id"][particles["pt"] >= STIFF]
        counted = ~graph.labels | np.isin(graph.node_columns["particle_id"][graph.receivers], stiff)
        losses.append(np.logaddexp(0, logit(scores) * (1 - 2 * graph.labels))[counted])
    return float(np.concatenate(losses).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and valid/")
    data = parser.parse_args().data
    files = sorted((data / "train").glob("*.npz"), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        heptrkx.simulate(folder / "simulated.h5", events=20, seed=1)
        real = {"data.train": data / "train", "data.valid": data / "valid"}
        few = real | {"data.train": files[:3], "train.max_steps": 600, "train.validate_epochs": 25}
        original = few | {"model.name": "heptrkx", "model.hidden": 16, "model.steps": 3}
        original |= {"train.learning_rate": 5e-3, "train.schedule": "linear"}
        constant = real | {"train.schedule": "constant", "train.max_steps": 280}
        simulated = {"simulation.events": 80, "data.valid": folder / "simulated.h5"}
        simulated |= {"train.max_steps": 600}
        short = real | {"train.max_steps": 35}
        cases: dict[str, Settings] = {
            "simulated": simulated,
            "weighted": simulated | {"train.low_pt": STIFF, "train.low_pt_weight": 0.1},
            "few": few,
            "flipped": few | {"train.augment": ["flip_z", "flip_phi"]},
            "original": original,
            "rotated": original | {"train.augment": ["rotate_phi"]},
            "constant": constant | {"train.average_steps": 1},
            "averaged": constant | {"train.average_steps": 100},
            "short": short,
            "tuned": short | {"train.init_from": folder / "simulated0"},
        }
        results = for_each_seed(cases, trained, folder)

    def cell(name: str, figure: str = "loss") -> str:
        values = [each[figure] for each in results[name]]
        return f"{np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}"

    rows = [
        ("`augment`: both flips", "3 events, 600 steps", cell("few"), cell("flipped")),
        (
            "`augment`: `rotate_phi`",
            "The same, a small `heptrkx` model",
            cell("original"),
            cell("rotated"),
        ),
        (
            "The best checkpoint, which `patience` waits for",
            "3 events, 600 steps",
            cell("few"),
            cell("few", "best"),
        ),
        (
            "`average_steps: 100`",
            "A constant learning rate, 280 steps",
            cell("constant"),
            cell("averaged"),
        ),
        ("`init_from` a run on simulated events", "35 steps", cell("short"), cell("tuned")),
        (
            f"`low_pt: {STIFF:g}` at weight 0.1",
            f"Simulated events; the loss leaves out true edges below {STIFF:g} GeV",
            *(cell("simulated", "stiff"), cell("weighted", "stiff")),
        ),
    ]
    about = (
        f"Validation loss, as mean and deviation over {len(SEEDS)} seeds. {machine('tensorflow')}"
    )
    publish("training.md", "aids", table(["Aid", "Where", "Without", "With"], rows), about)


if __name__ == "__main__":
    main()
