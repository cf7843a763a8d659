"""The track fit beside ACTS's Kalman fitter, on the real TrackML event, and on ColliderML."""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import heptrkx
from benchmarks.pixel_benchmark import PIXELS, all_tracks, read, reported_half
from benchmarks.publish import machine, publish, table
from heptrkx.event.calibration import Calibration
from heptrkx.event.geometry import wrap
from heptrkx.event.tracks import PARAMETERS, Tracks
from heptrkx.performance.resolutions import true_perigee, width_and_median
from heptrkx.reconstruction.fitting.calibrating import calibrate
from heptrkx.reconstruction.fitting.sample import Sample
from heptrkx.reconstruction.fitting.stage import fitted
from heptrkx.reconstruction.track_fitter import TrackFitter
from scripts.calibrate_pretrained import events_in

PAGE, MODEL = "fitting.md", "pretrained:trackml-full"
PIONS, FITTING, MEASURED, FEWEST_HITS = 10_000, 3, 3, 7  # of an event; events; of a track
PT_BINS, FOLDS = (0.2, 0.5, 2, 10, 50), 5


def width(values: Any) -> float:
    return width_and_median(np.asarray(values)[np.isfinite(values)])[0]


def misses(found: pd.DataFrame, true: pd.DataFrame) -> pd.DataFrame:
    """The fitted less the true parameters, with that of `pt` as a share of it."""
    known = {name: true[name].to_numpy() for name in true}
    perigee = true_perigee(known, 2.0) | {"qop": true["q"] / true["pt"] / np.cosh(true["eta"])}
    missed = pd.DataFrame({x: found[x].to_numpy() - np.asarray(perigee[x]) for x in PARAMETERS})
    pt = (np.sin(found["theta"]) / found["qop"].abs()).to_numpy()
    return missed.assign(phi=wrap(missed["phi"].to_numpy()), pt=pt / known["pt"] - 1)


def pulls(found: pd.DataFrame, missed: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({x: missed[x] / found[f"sigma_{x}"].to_numpy() for x in PARAMETERS})


def simulate_pions(folder: Path, field: str) -> None:
    rng = np.random.default_rng(1)
    pt = np.exp(rng.uniform(np.log(PT_BINS[0]), np.log(PT_BINS[-1]), PIONS))
    gun = {"px": pt, "py": 0, "pz": pt * np.sinh(rng.uniform(-3, 3, PIONS)), "particle_type": 211}
    gun |= {"q": rng.choice([-1, 1], PIONS), "particle_id_pv": np.arange(PIONS)}
    pd.DataFrame(gun).to_csv(particles := folder.with_suffix(".particles.csv"), index=False)
    given = {"simulation.field": field, "simulation.noise": 0, "simulation.vertex_spread": 55}
    options: dict[str, Any] = {"raw": True, "generator": "acts", "particles_from": [particles]}
    heptrkx.simulate(folder, FITTING + MEASURED, seed=11, overrides=given, **options)


def pixel_errors(calibration: Calibration) -> dict[int, tuple[float, float]]:
    """ACTS is given the pixels' fitted errors, which are far below those of their pitch."""
    errors = {}
    for volume in PIXELS:
        own = [x for x in calibration.surfaces if x.layer // 10_000 == volume]
        head_on = (
            0.15 if own[0].shape == "barrel" else 0.25
        )  # about its mean weight in these events
        u, v = np.mean(
            [(x.sigma_u**2, x.sigma_v**2 + head_on * x.sigma_head_on**2) for x in own], 0
        )
        errors[volume] = u**0.5, v**0.5
    return errors


def beside_acts(folder: Path, field: str) -> tuple[list[list[Any]], list[str]]:
    """Return the rows of the table of resolutions, and the row of the table of speeds."""
    from benchmarks.acts_fit import fit_with_acts

    simulate_pions(folder, field)
    events, files = list(events_in(folder)), sorted(folder.glob("*-hits.csv"))
    fitter = TrackFitter(calibrate(Sample.of(events[:FITTING]), None, None))
    parts, seconds = [], np.zeros(2)
    for (hits, truth), file in zip(events[FITTING:], files[FITTING:], strict=True):
        long = truth.hit_counts() >= FEWEST_HITS
        tracks = Tracks.from_ids(np.append(np.cumsum(long) * long, 0)[truth.particle_rows])
        true, times = {name: x[long] for name, x in truth.particles.items()}, []
        for _ in range(5):
            began = time.perf_counter()
            ours = fitted(hits, tracks, fitter)[0].columns
            times.append(time.perf_counter() - began)
        hit_ids = np.split(hits.hit_id[tracks.hits], tracks.offsets[1:-1])
        theirs, own = fit_with_acts(file, hit_ids, true, field, pixel_errors(fitter.calibration))
        seconds += statistics.median(times), own
        parts.append(
            [pd.DataFrame(true), pd.DataFrame(ours), pd.DataFrame(theirs, columns=PARAMETERS)]
        )
    known, found, acts = (pd.concat(each, ignore_index=True) for each in zip(*parts, strict=True))
    missed, by_acts = misses(found, known), misses(acts, known)
    pulled, rows, both = pulls(found, missed), [], found["fitted"] & acts["qop"].notna()
    for low, high in [*itertools.pairwise(PT_BINS), (PT_BINS[0], PT_BINS[-1])]:
        chosen = both & known["pt"].between(low, high)
        row = [field, f"{low:g} to {high:g}"]
        for name, unit, digits in (("d0", 1e3, 1), ("z0", 1e3, 1), ("pt", 100, 2)):
            own, other = (width(each[name][chosen]) for each in (missed, by_acts))
            row.append(f"{unit * own:.{digits}f} ({own / other:.2f})")
        rows.append([*row, ", ".join(f"{width(pulled[x][chosen]):.2f}" for x in PARAMETERS)])
    failures = (f"{share:.2%}" for share in (1 - found["fitted"].mean(), acts["qop"].isna().mean()))
    speeds = (f"{1e6 * each / len(known):.1f}" for each in seconds)
    return rows, [field, *speeds, f"{seconds[1] / seconds[0]:.0f}", *failures]


def real_figures(file: Path, hits: pd.DataFrame, found: pd.DataFrame) -> Iterator[list[Any]]:
    """Of the reported half's prompt particles above 1 GeV with 9 hits, and their best tracks."""
    own = reported_half(read(file, "particles")).set_index("particle_id")
    truth = read(file, "truth")[["hit_id", "particle_id"]]
    pt = np.hypot(own["px"], own["py"])
    own = own.assign(pt=pt, eta=np.arcsinh(own["pz"] / pt), phi=np.arctan2(own["py"], own["px"]))
    own["hits"] = truth.groupby("particle_id").size()
    own = own[(pt > 1) & (own["hits"] >= 9) & (np.hypot(own["vx"], own["vy"]) < 1)]
    shared = hits[hits["track_id"] > 0].merge(truth).value_counts(["track_id", "particle_id"])
    pairs = shared.reset_index().merge(found).merge(own[["hits"]].reset_index())
    pairs = pairs[2 * pairs["count"] > np.maximum(pairs["hits"], pairs["n_hits"])]
    true = own.loc[pairs["particle_id"]].reset_index()
    missed, right = misses(pairs, true), pairs["charge"].to_numpy() == true["q"]
    pulled, central = pulls(pairs, missed), true["eta"].abs() < 1
    for name, rows in (("under 1", central), ("over 1", ~central), ("any", central | True)):
        d0, z0, pt = missed[rows][["d0", "z0", "pt"]].abs().fillna(np.inf).quantile(0.68)
        figures = (
            f"{100 * pt:.2f}",
            f"{1e3 * d0:.0f}",
            f"{1e3 * z0:.0f}",
            f"{right[rows].mean():.1%}",
        )
        yield [
            name,
            rows.sum(),
            *figures,
            *(f"{width(pulled[x][rows]):.2f}" for x in ("qop", "z0")),
        ]


def real_event(file: Path, folder: Path) -> None:
    truth, hits, tracks = read(file, "truth"), folder / "hits.csv", folder / "tracks.csv"
    true = truth[["hit_id"]].assign(track_id=truth["particle_id"])
    true.to_csv(given := folder / "true.csv", index=False)
    heptrkx.fit(MODEL, file.parent, given, tracks)
    rows = [["True", *row] for row in real_figures(file, true, pd.read_csv(tracks))]
    heptrkx.reconstruct(MODEL, file.parent, hits, tracks=tracks)
    rows += [["Found", *row] for row in real_figures(file, pd.read_csv(hits), pd.read_csv(tracks))]
    header = ["Hits", "abs(eta)", "Tracks", "pT, %", "d0, µm", "z0, µm", "Right charge"]
    publish(PAGE, "real", table([*header, "Pull of q/p", "Pull of z0"], rows))

    heptrkx.reconstruct("pretrained:trackml-pixel", file.parent, hits, tracks=tracks)
    scored = all_tracks(file, pd.read_csv(hits)).join(pd.read_csv(tracks, index_col="track_id"))
    scored = scored[scored["y"] >= 0]
    groups = scored.groupby(pd.cut(scored["score"], [0, 0.5, 0.9, 0.99, 1]), observed=True)
    rows = [
        [
            f"{bin.left:g} to {bin.right:g}",
            len(x),
            f"{x['score'].mean():.3f}",
            f"{1 - x['fake'].mean():.3f}",
        ]
        for bin, x in groups
    ]
    publish(
        PAGE, "score", table(["Score", "Tracks", "Their mean score", "Share that is real"], rows)
    )


def colliderml(folder: Path) -> None:
    """Each event is fitted with a detector from the eight events that are not in its fold."""
    events, listed = list(events_in(folder)), pd.read_parquet(next(folder.glob("*.tracks.*")))
    parts = []
    for fold in range(FOLDS):
        training = [each for at, each in enumerate(events) if at % FOLDS != fold]
        fitter = TrackFitter(calibrate(Sample.of(training), None, None))
        print(fitter.calibration.field)
        for at in range(fold, len(events), FOLDS):
            (hits, truth), theirs = events[at], listed.set_index("event_id").loc[at]
            offsets = np.cumsum([0, *map(len, theirs["hit_ids"])])
            tracks = Tracks(len(hits), np.concatenate(theirs["hit_ids"]).astype(int), offsets)
            true = pd.DataFrame(truth.particles).set_index("particle_id")
            ours = pd.DataFrame(fitted(hits, tracks, fitter)[0].columns)
            acts = pd.DataFrame({name: theirs[name].astype(float) for name in PARAMETERS})
            parts.append([true.reindex(theirs["majority_particle_id"]), ours, acts])
    known, found, acts = (pd.concat(each, ignore_index=True) for each in zip(*parts, strict=True))
    prompt, rows = known["vr"] < 1, []
    for name, chosen in (("under 1", known["eta"].abs() < 1), ("any", prompt)):
        for who, fits in (("heptrkx", found), ("ACTS", acts)):
            missed = misses(fits, known)[chosen & prompt]
            units = {"d0": 1e3, "z0": 1e3, "phi": 1e3, "theta": 1e3, "pt": 100}
            rows.append(
                [name, len(missed), who, *(f"{x * width(missed[k]):.3g}" for k, x in units.items())]
            )
    widths = pulls(found, misses(found, known))[prompt].apply(width)
    header = ["abs(eta)", "Tracks", "Fit", "d0, µm", "z0, µm", "phi, mrad", "theta, mrad", "pT, %"]
    about = f"Our five pulls have widths from {widths.min():.2f} to {widths.max():.2f}."
    publish(PAGE, "colliderml", table(header, rows), about)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="a folder with full-event/ and colliderml/")
    raw = parser.parse_args().raw
    with tempfile.TemporaryDirectory() as name:
        real_event(next((raw / "full-event").glob("*-hits.csv*")), folder := Path(name))
        colliderml(raw / "colliderml")
        rows, speeds = zip(
            *(beside_acts(folder / x, x) for x in ("uniform", "solenoid")), strict=True
        )
    header = ["Field", "pT, GeV", "d0, µm", "z0, µm", "pT, %", "Pulls of d0, z0, phi, theta, q/p"]
    publish(PAGE, "acts", table(header, [row for own in rows for row in own]))
    header = ["Field", "µs a track", "ACTS's", "Times as fast", "Not fitted", "By ACTS"]
    publish(
        PAGE, "speed", table(header, speeds), machine("pyacts").replace("on 2 cores", "on one core")
    )


if __name__ == "__main__":
    main()
