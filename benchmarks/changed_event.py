"""What pretrained:trackml-pixel makes of a real event after changes that a detector may have."""

import argparse
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import heptrkx
from benchmarks.pixel_benchmark import PIXELS, figures, outcomes, read
from benchmarks.publish import publish, table

MODEL = "pretrained:trackml-pixel"
Change = Callable[[pd.DataFrame], pd.DataFrame]  # of hits that have their particle ids


def moved(hits: pd.DataFrame, by: float, *within: str) -> pd.DataFrame:
    """Each layer, or each part `within` one, at random by this many mm along each axis."""
    layer = hits.groupby(["volume_id", "layer_id", *within]).ngroup()
    shifts = np.random.default_rng(1).normal(0, by, (3, layer.max() + 1))
    return hits.assign(**{x: hits[x] + own[layer] for x, own in zip("xyz", shifts, strict=True)})


def with_noise(hits: pd.DataFrame) -> pd.DataFrame:
    """A fifth of the hits are then copies of others, turned about the beam."""
    noise = hits.sample(frac=0.25, random_state=0)
    turn = np.exp(1j * np.random.default_rng(0).uniform(0, 2 * np.pi, len(noise)))
    point = (noise["x"] + 1j * noise["y"]).to_numpy() * turn
    copies = noise.assign(x=point.real, y=point.imag, hit_id=-noise["hit_id"], particle_id=0)
    return pd.concat([hits, copies])


def with_dead_modules(hits: pd.DataFrame) -> pd.DataFrame:
    return hits[hits.groupby(["volume_id", "layer_id", "module_id"]).ngroup() % 10 > 0]


MILD: dict[str, Change] = {
    "A tenth of the modules dead": with_dead_modules,
    "A fifth of the hits noise": with_noise,
    "The beam 1 mm off its axis": lambda hits: hits.assign(x=hits["x"] + 1),
    "A twentieth of the collisions": lambda hits: hits[hits["particle_id"] // 2**52 % 20 == 3],
}
SEVERE: dict[str, Change] = {
    "Each layer moved by 0.1 mm": lambda hits: moved(hits, 0.1),
    "By 0.2 mm": lambda hits: moved(hits, 0.2),
    "By 0.5 mm": lambda hits: moved(hits, 0.5),
    "By 2 mm": lambda hits: moved(hits, 2),
    "Volumes 7 and 9 called 1 and 3": lambda hits: hits.replace({"volume_id": {7: 1, 9: 3}}),
}


def written(file: Path, hits: pd.DataFrame, cells: pd.DataFrame, folder: Path) -> Path:
    """Write a changed event with the particles of the original `file`. Return its hits' file."""
    tables = {"hits": hits.drop(columns="particle_id"), "truth": hits[["hit_id", "particle_id"]]}
    tables |= {"cells": cells[cells["hit_id"].isin(hits["hit_id"])]}
    for kind, own in (tables | {"particles": read(file, "particles")}).items():
        own.to_csv(folder / f"event1-{kind}.csv", index=False)
    return folder / "event1-hits.csv"


def outcome(file: Path, hits: pd.DataFrame, cells: pd.DataFrame, folder: Path) -> list[str]:
    changed, output = written(file, hits, cells, folder), folder / "tracks.csv"
    odd = heptrkx.reconstruct(MODEL, changed, output, overrides={"data.allow_unlike": True})
    truth = changed if hits["volume_id"].isin(PIXELS).all() else file
    found = figures(outcomes(truth, pd.read_csv(output)))
    return [f"{found.efficiency:.1%}", "Stops" if odd["odd_events"] else "Goes on"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("event", type=Path, help="a folder with the files of one TrackML event")
    file = next(parser.parse_args().event.glob("*-hits.csv*"))
    logging.disable(logging.WARNING)
    hits, cells = read(file, "hits").merge(read(file, "truth")), read(file, "cells")
    hits = hits[hits["volume_id"].isin(PIXELS)]
    cases = {"None": (hits, cells)}
    cases |= {name: (change(hits), cells) for name, change in MILD.items()}
    cases["The cells' channels swapped"] = hits, cells.rename(columns={"ch0": "ch1", "ch1": "ch0"})
    cases |= {name: (change(hits), cells) for name, change in SEVERE.items()}
    with tempfile.TemporaryDirectory() as folder:
        rows = [[name, *outcome(file, *tables, Path(folder))] for name, tables in cases.items()]
    publish("contract.md", "changes", table(["Change", "Efficiency", "`reconstruct`"], rows))


if __name__ == "__main__":
    main()
