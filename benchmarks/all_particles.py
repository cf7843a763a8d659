"""The figures of the benchmark for all particles. It shares no code with the package."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from benchmarks.pixel_benchmark import PIXELS, all_tracks, read

# How near a track must be to be like a particle: in phi, in eta, as a share of pT, and in mm of z0.
LIKE = np.array([0.02, 0.02, 0.1, 2.0])


def targets_of(hits_file: Path, tracks: pd.DataFrame) -> pd.DataFrame:
    """The particles with hits on 3 pixel layers, and whether each is `found`, and `at_length`."""
    hits = read(hits_file, "hits").merge(read(hits_file, "truth")[["hit_id", "particle_id"]])
    hits = hits[hits["volume_id"].isin(PIXELS)]
    particles = read(hits_file, "particles").set_index("particle_id")
    layers = hits.drop_duplicates(["particle_id", "volume_id", "layer_id"]).groupby("particle_id")
    targets = particles[layers.size().reindex(particles.index) >= 3]

    tracks = tracks[tracks["track_id"] > 0]
    in_pixels = tracks.merge(hits[["hit_id", "particle_id"]])
    parts = in_pixels.groupby(["track_id", "particle_id"]).size().reset_index(name="shared")
    of_track = parts["track_id"].map(in_pixels["track_id"].value_counts())
    of_particle = parts["particle_id"].map(hits["particle_id"].value_counts())
    parts = parts[(2 * parts["shared"] > of_track) & (2 * parts["shared"] > of_particle)]
    length = parts["track_id"].map(tracks["track_id"].value_counts())
    long = parts[2 * length > parts["particle_id"].map(particles["nhits"])]
    return targets.assign(
        pt=np.hypot(targets["px"], targets["py"]),
        found=targets.index.isin(parts["particle_id"]),
        at_length=targets.index.isin(long["particle_id"]),
    )


def rates(hits_file: Path, tracks: pd.DataFrame, is_real: bool = True) -> list[float]:
    """Efficiency: of all, under 0.3 GeV and at length; and the fake rate. Of the real event, only
    the half that tuned nothing counts."""
    targets, judged = targets_of(hits_file, tracks), all_tracks(hits_file, tracks)
    if is_real:
        targets, judged = targets.query("py >= 0"), judged.query("y >= 0")
    found = targets["found"], targets.query("pt < 0.3")["found"], targets["at_length"]
    return [each.mean() for each in (*found, judged["fake"])]


def like_a_track(hits_file: Path, fitted: pd.DataFrame) -> pd.Series:
    """For each prompt particle with 7 hits within |eta| < 2.5, whether a track is like it."""
    particles = read(hits_file, "particles").eval("pt = sqrt(px ** 2 + py ** 2)")
    particles = particles.eval("eta = arcsinh(pz / pt)").eval("phi = arctan2(py, px)")
    particles = particles.query("nhits >= 7 and abs(eta) < 2.5 and vx ** 2 + vy ** 2 < 1")
    fitted = fitted[fitted["fitted"]]

    def points(table: pd.DataFrame, z: str, charge: str) -> np.ndarray:
        own = np.column_stack([table["phi"], table["eta"], np.log(table["pt"]), table[z]]) / LIKE
        return np.column_stack([own, table[charge] * 10])

    tracks, turn = points(fitted, "z0", "charge"), [2 * np.pi / LIKE[0], 0, 0, 0, 0]
    tree = KDTree(np.vstack([tracks - turn, tracks, tracks + turn]))
    return pd.Series(tree.query(points(particles, "vz", "q"), p=np.inf)[0] < 1)
