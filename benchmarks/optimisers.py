"""The default optimiser beside Adam, on other graphs and on raw hits: `make bench-sooner`."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import heptrkx
from benchmarks.any_detector import barrel, detectors, telescope
from benchmarks.publish import machine, publish, table
from benchmarks.seeds import Settings, for_each_seed
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.metrics_log import read_metrics

RECIPES: dict[str, Settings] = {"Adam": {"train.optimiser": "adam"}, "default": {}}
TRAINING_EVENTS, VALIDATION_EVENTS = 60, 20


def validation_losses(settings: Settings) -> list[float]:
    lines = read_metrics(RunFolder(heptrkx.train(None, settings)["dir"]).metrics)
    return [line["valid"]["loss"] for line in lines if "valid" in line]


def efficiency_and_fakes(settings: Settings, test: Path) -> list[float]:
    tracks = heptrkx.evaluate(heptrkx.train(None, settings)["dir"], test)["tracks"]
    return [tracks["efficiency"], tracks["fakes_of_all_tracks"]["impure"]]


def by_each_recipe(
    folder: Path, measure: Callable[[Settings], list[float]], settings: Settings
) -> dict[str, np.ndarray]:
    """A row of figures for each seed. The runs are left in `folder`, as Adam0 and so on."""
    cases = {name: settings | recipe for name, recipe in RECIPES.items()}
    return {name: np.array(rows) for name, rows in for_each_seed(cases, measure, folder).items()}


def from_raw_hits(raw: Path, work: Path) -> None:
    rows = []
    for name, (train, test, given) in detectors(raw, work).items():
        settings = given | {"data.train": train}
        found = by_each_recipe(work / name, partial(efficiency_and_fakes, test=test), settings)
        cells = (
            f"{np.median(seeds):.1f} ({seeds.min():.1f} to {seeds.max():.1f})"
            for column in (0, 1)
            for seeds in (100 * own[:, column] for own in found.values())
        )
        rows.append([name, *cells])
        print(rows[-1], flush=True)
    header = [f"{figure} in %, {name}" for figure in ("Efficiency", "Fakes") for name in RECIPES]
    publish("sooner.md", "raw hits", table(["", *header], rows), machine("tensorflow"))


def losses_and_epochs(found: dict[str, np.ndarray]) -> list[str]:
    last = {name: np.median(seeds[:, -1]) for name, seeds in found.items()}
    cells = [f"{loss:.3g}" for loss in last.values()]
    for seeds in found.values():
        reached = seeds <= last["Adam"]
        epochs = np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, np.inf)
        cells.append(f"{np.median(epochs):g}")
    return cells


def on_graphs(exatrkx: Path, work: Path) -> None:
    """The graphs of new events are built by the runs that `from_raw_hits` has left."""
    data = {"Exa.TrkX's two events": sorted(exatrkx.iterdir())}
    for name, simulate in (("Barrel", barrel), ("Telescope", telescope)):
        data[f"{name}, as built by a run from raw hits"] = stores = []
        for seed, events in enumerate((TRAINING_EVENTS, VALIDATION_EVENTS), 2):
            hits = simulate(work / name / f"hits{seed}", events, seed)
            stores.append(hits.with_suffix(".h5"))
            heptrkx.build_graphs(hits, stores[-1], model=work / name / "default0")
    rows = []
    for number, (name, (train, valid)) in enumerate(data.items()):
        settings = {"data.train": train, "data.valid": valid, "train.validate_epochs": 1}
        found = by_each_recipe(work / f"graphs{number}", validation_losses, settings)
        rows.append([name, *losses_and_epochs(found)])
        print(rows[-1], flush=True)
    header = ["Graphs", "Loss after 10 epochs, Adam", "Shampoo"]
    header += ["Epochs to Adam's last loss, Adam", "Shampoo"]
    publish("sooner.md", "other graphs", table(header, rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with raw/ and formats/exatrkx-graphs/")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as work:
        from_raw_hits(data / "raw", Path(work))
        on_graphs(data / "formats" / "exatrkx-graphs", Path(work))


if __name__ == "__main__":
    main()
