"""The real event beside a simulation of its own particles, in what matters for finding them."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import heptrkx
from benchmarks.pixel_benchmark import PIXELS, read
from benchmarks.publish import publish, table
from scripts.make_pretrained import NOISE

PT_BINS = [0.15, 0.3, 0.5, 1, np.inf]
BARREL, CENTRAL = 8, 1.0


def kinks(hits: pd.DataFrame) -> pd.DataFrame:
    """Add the change of polar angle, in mrad, to each particle's crossings, which are in order."""
    own = hits.groupby("particle_id")
    chord = np.hypot(own["x"].diff(), own["y"].diff())
    radius = hits["pt"] / 0.6e-3
    theta = np.arctan2(2 * radius * np.arcsin(chord / (2 * radius)), own["z"].diff())
    return hits.assign(kink=1e3 * theta.groupby(hits["particle_id"]).diff().shift(-1).abs())


def figures(file: Path) -> dict[str, pd.Series]:
    """Each is by pT, for the particles born at the beam."""
    particles = read(file, "particles").set_index("particle_id")
    particles["pt"] = np.hypot(particles["px"], particles["py"])
    particles["eta"] = np.arcsinh(particles["pz"] / particles["pt"]).abs()
    particles = particles[np.hypot(particles["vx"], particles["vy"]) < 1]
    particles["bin"] = pd.cut(particles["pt"], PT_BINS)
    cells = read(file, "cells").groupby("hit_id")["value"].agg(cells="size", charge="sum")
    hits = read(file, "hits").merge(read(file, "truth")).join(cells, on="hit_id")
    hits = hits[hits["volume_id"].isin(PIXELS)].join(particles, on="particle_id", how="inner")
    hits["distance"] = np.hypot(np.hypot(hits["x"], hits["y"]), hits["z"] - hits["vz"])
    crossings = hits.sort_values(["particle_id", "distance"])
    crossings = kinks(crossings.drop_duplicates(["particle_id", "volume_id", "layer_id"]))
    crossings["scattering"] = crossings["kink"] * crossings["pt"] * np.cosh(crossings["eta"])
    step = crossings.groupby(["particle_id", "volume_id"])["layer_id"].diff().abs()
    in_barrel, is_central = crossings["volume_id"] == BARREL, crossings["eta"] < CENTRAL
    regions = {
        "in the central barrel": in_barrel & is_central,
        "in the rest of the barrel": in_barrel & ~is_central,
        "on the disks": ~in_barrel,
    }
    return {
        "Hits a particle": particles.groupby("bin")["nhits"].mean(),
        "Pixel hits a crossing": hits.groupby("bin").size() / crossings.groupby("bin").size(),
        "Holes in 100 pixel crossings": (100 * (step / 2 - 1)).groupby(crossings["bin"]).mean(),
        **{
            f"Kink times p {name}, mrad GeV": crossings[rows]
            .groupby("bin")["scattering"]
            .quantile(0.68)
            for name, rows in regions.items()
        },
        "Cells a hit": hits.groupby("bin")["cells"].mean(),
        "Charge of a hit": hits.groupby("bin")["charge"].median(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("event", type=Path, help="a folder with the files of one TrackML event")
    event = parser.parse_args().event
    settings = {"simulation.field": "solenoid", "simulation.noise": NOISE}
    with tempfile.TemporaryDirectory() as folder:
        heptrkx.simulate(
            folder, 1, raw=True, generator="acts", particles_from=event, overrides=settings
        )
        real, made = (figures(next(Path(x).glob("*-hits.csv*"))) for x in (event, folder))
    rows = [
        [name, *(f"{a:.3g} / {b:.3g}" for a, b in zip(real[name], made[name], strict=True))]
        for name in real
    ]
    header = ["Real / simulated", *(f"From {pt:g} GeV" for pt in PT_BINS[:-1])]
    publish("data.md", "likeness", table(header, rows))


if __name__ == "__main__":
    main()
