"""The pixel benchmark's figures, from TrackML's files and a table of tracks.

It shares no code with the package, so it also serves to check `heptrkx evaluate`.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

PIXELS = (7, 8, 9)


class Figures(NamedTuple):
    targets: int
    efficiency: float
    prompt: float  # the efficiency for those born within 1 mm of the beam
    displaced: float  # and for the others
    fake_rate: float  # among the tracks that got most of their hits from a target
    perfect: float


def read(hits_file: Path, kind: str) -> pd.DataFrame:
    return pd.read_csv(hits_file.with_name(hits_file.name.replace("-hits.", f"-{kind}.")))


def outcomes(hits_file: Path, tracks: pd.DataFrame, whole: bool = False) -> pd.DataFrame:
    """A row for each target. `tracks` has `hit_id` and `track_id`, and tracks may share hits.

    For the `whole` detector every hit counts, and the targets are from 1 GeV at any eta.
    """
    hits = read(hits_file, "hits").merge(read(hits_file, "truth")[["hit_id", "particle_id"]])
    hits = hits if whole else hits[hits["volume_id"].isin(PIXELS)]
    particles = read(hits_file, "particles").set_index("particle_id")
    layers = hits.drop_duplicates(["particle_id", "volume_id", "layer_id"])
    particles["layers"] = layers.groupby("particle_id").size()
    particles["hits"] = hits.groupby("particle_id").size()
    pt = np.hypot(particles["px"], particles["py"])
    central = np.abs(np.arcsinh(particles["pz"] / pt)) < 4
    wanted = pt >= 1 if whole else (pt >= 0.9) & central
    targets = particles[wanted & (particles["layers"] >= 3)].copy()

    return outcomes_of(targets, hits, tracks)


def outcomes_of(targets: pd.DataFrame, hits: pd.DataFrame, tracks: pd.DataFrame) -> pd.DataFrame:
    """`targets` is by particle id, with their number of `hits`. Particle 0 is noise."""
    tracks = tracks[tracks["track_id"] > 0].merge(hits[["hit_id", "particle_id"]])
    tracks["size"] = tracks.groupby("track_id")["hit_id"].transform("size")
    tracks = tracks[(tracks["size"] >= 3) & (tracks["particle_id"] != 0)]
    parts = tracks.groupby(["track_id", "size", "particle_id"]).size().reset_index(name="shared")
    # A tie goes to a target, so that the track is scored, and is a fake.
    parts["is_target"] = parts["particle_id"].isin(targets.index)
    parts = parts.sort_values(["shared", "is_target"]).drop_duplicates("track_id", keep="last")
    parts = parts.join(targets["hits"], on="particle_id", how="inner")
    pure = 2 * parts["shared"] > parts["size"]
    counts = pd.DataFrame(
        {
            "tracks": 1,
            "fakes": ~pure,
            "found": pure & (2 * parts["shared"] > parts["hits"]),
            "perfect": (parts["shared"] == parts["size"]) & (parts["shared"] == parts["hits"]),
        }
    )
    return targets.join(counts.groupby(parts["particle_id"]).sum()).fillna(0)


def figures(targets: pd.DataFrame) -> Figures:
    found, prompt = targets["found"] > 0, np.hypot(targets["vx"], targets["vy"]) <= 1
    fake_rate = targets["fakes"].sum() / max(targets["tracks"].sum(), 1)
    shares = found.mean(), found[prompt].mean(), found[~prompt].mean()
    return Figures(len(targets), *shares, fake_rate, (targets["perfect"] > 0).mean())


def all_tracks(hits_file: Path, tracks: pd.DataFrame, whole: bool = False) -> pd.DataFrame:
    """A row for each track of 3 or more hits, whatever its pT, with its mean `y`. It is `fake` if
    no particle gave it over half of them. Only pixel hits count, unless the `whole` detector does.
    """
    hits = read(hits_file, "hits").merge(read(hits_file, "truth")[["hit_id", "particle_id"]])
    hits = hits if whole else hits[hits["volume_id"].isin(PIXELS)]
    tracks = tracks[tracks["track_id"] > 0].merge(hits)
    shared = tracks.groupby(["track_id", "particle_id"])["hit_id"].transform("size")
    tracks["shared"] = shared * (tracks["particle_id"] != 0)
    rows = tracks.groupby("track_id").agg(
        hits=("y", "size"), y=("y", "mean"), most=("shared", "max")
    )
    return rows.assign(fake=2 * rows["most"] <= rows["hits"])[rows["hits"] >= 3]


def trackml_score(hits_file: Path, tracks: pd.DataFrame, within: float = np.inf) -> float:
    """The weight of the hits that are on a track which matches their particle, among those of the
    particles that are born `within` so many mm of the beam."""
    truth = read(hits_file, "truth")[["hit_id", "particle_id", "weight"]]
    counted = read(hits_file, "particles").query(f"sqrt(vx ** 2 + vy ** 2) <= {min(within, 1e9)}")
    truth["weight"] *= truth["particle_id"].isin(counted["particle_id"])
    truth["hits"] = truth.groupby("particle_id")["hit_id"].transform("size")
    tracks = tracks[tracks["track_id"] > 0].merge(truth)
    size = tracks.groupby("track_id")["hit_id"].transform("size")
    shared = tracks.groupby(["track_id", "particle_id"])["hit_id"].transform("size")
    good = tracks[(2 * shared > size) & (2 * shared > tracks["hits"])]
    return good.drop_duplicates("hit_id")["weight"].sum() / truth["weight"].sum()


def reported_half(targets: pd.DataFrame) -> pd.DataFrame:
    """Of the one real event. Particles with phi below 0 guided the design and the tuning."""
    return targets[targets["py"] >= 0]
