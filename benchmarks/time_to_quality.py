"""How soon a run reaches the validation loss that a release ends with: `make bench-sooner`."""

import argparse
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import heptrkx
from benchmarks.checkouts import checked_out
from benchmarks.followed_runs import Followed, Validated, follow
from benchmarks.publish import machine, publish, save, table
from benchmarks.scaling import ALONE, MPIRUN
from benchmarks.seeds import SEEDS
from benchmarks.tuning import allocators

GRAPHS_A_STEP, RANKS = (1, 2, 8, 32), (1, 2, 8, 32)
ADAM_RATES = 0.003, 0.006, 0.012, 0.024
TRAIN = [sys.executable, "-m", "heptrkx", "train"]
PYG = [sys.executable, "-m", "benchmarks.pyg_run"]
EIGHT = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "8"]
OURS, ONE_CORE, TWO_RANKS = "heptrkx", "heptrkx on 1 core", "heptrkx on 2 ranks, a core each"
PEER = "PyG, factored, with Adam"

Runs = Sequence[Followed]  # one for each seed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="such as a release")
    parser.add_argument("data", type=Path, help="a folder with train/ and valid/")
    parser.add_argument("--only", choices=["time", "scale"], help="one of the two parts")
    given = parser.parse_args()
    data = [f"data.{part}={given.data.resolve() / part}" for part in ("train", "valid")]
    with checked_out(given.commit) as package:
        released = [follow(TRAIN, [*data, f"train.seed={x}"], package=package) for x in SEEDS]
    reference = final_loss(released)
    if given.only != "scale":
        in_time(data, reference, f"Commit {given.commit}", released)
    if given.only != "time":
        at_scale(data, reference)


def final_loss(runs: Runs) -> float:
    return float(np.median([each.validations[-1].loss for each in runs]))


def reaching(runs: Runs, loss: float) -> Validated:
    return Validated(*np.median([each.reaching(loss) for each in runs], axis=0))


def in_time(data: list[str], reference: float, release: str, released: Runs) -> None:
    # Our trainer does PyG's arithmetic sooner. Without data.valid it holds out a tenth.
    rate = min(
        ADAM_RATES,
        key=lambda rate: final_loss(
            [follow(TRAIN, [data[0], "train.optimiser=adam", f"train.learning_rate={rate}"])]
        ),
    )
    fastest = allocators("torch")
    variables = fastest.get("tcmalloc", fastest["malloc that keeps huge pages"])
    runs: dict[str, list[Followed]] = {name: [] for name in (PEER, OURS, ONE_CORE, TWO_RANKS)}
    for own in ([*data, f"train.seed={seed}"] for seed in SEEDS):
        runs[PEER].append(follow(PYG, [*own, f"train.learning_rate={rate}"], variables=variables))
        runs[OURS].append(follow(TRAIN, own))
        runs[ONE_CORE].append(follow([*ALONE[0], *TRAIN], own, until=reference))
        runs[TWO_RANKS].append(follow([*MPIRUN, *TRAIN], own))
    for theirs, ours in zip(runs[PEER], runs[OURS], strict=True):
        if abs(theirs.first_loss / ours.first_loss - 1) > 1e-4:
            raise SystemExit(f"PyG starts at loss {theirs.first_loss}, not {ours.first_loss}")
    everyone: dict[str, Runs] = {release: released, **runs}
    soonest, rows = reaching(runs[OURS], reference).seconds, []
    for name, seeds in everyone.items():
        print(name, [each.reaching(reference) for each in seeds], flush=True)
        reached, over = reaching(seeds, reference), ""
        if math.isinf(reached.seconds):
            reached, over = (
                Validated(*np.median([x.validations[-1] for x in seeds], axis=0)),
                "over ",
            )
        figures = f"{reached.epoch:g}", f"{reached.seconds:.1f}", f"{reached.seconds / soonest:.2f}"
        starting = f"{np.median([each.starting for each in seeds]):.1f}"
        last = "" if name == ONE_CORE else f"{final_loss(seeds):.4f}"
        rows.append([name, *(over + each for each in figures), starting, last])
    header = ["Run", "Epochs", "Seconds", "Against heptrkx", "Seconds to start", "Loss at its end"]
    about = f"The reference loss is {reference:.5f}, and PyG's tuned learning rate {rate}. "
    about += machine("tensorflow", "torch", "torch-geometric")
    publish("sooner.md", "time", table(header, rows), about)
    plot({name: everyone[name] for name in (PEER, release, OURS)}, reference)


def plot(runs: Mapping[str, Runs], reference: float) -> None:
    axes = (figure := Figure((7, 3.4), layout="constrained")).subplots()
    for (name, own), colour in zip(runs.items(), ("gray", "tab:orange", "tab:blue"), strict=True):
        *_, seconds, losses = np.median([each.validations for each in own], axis=0).T
        axes.plot(seconds, losses, "o-", color=colour, markersize=3, label=name)
    axes.axhline(reference, color="black", linestyle=":", label="The reference")
    axes.set(xlabel="Seconds of training on two cores", ylabel="Validation loss", yscale="log")
    axes.legend()
    save(figure, "sooner.png")


def at_scale(data: list[str], reference: float) -> None:
    """One process computes what any number of ranks would, given their graphs a step."""
    plans = {ranks: heptrkx.plan(None, ranks, data) for ranks in RANKS}
    reached, rows = {}, []
    for graphs in sorted({*GRAPHS_A_STEP, *(each["graphs_per_step"] for each in plans.values())}):
        own = [*data, f"batching.graphs_per_step={graphs}"]
        plan = heptrkx.plan(None, 1, own)
        until = 0.0 if graphs == plans[8]["graphs_per_step"] else reference
        runs = [follow(TRAIN, [*own, f"train.seed={seed}"], until) for seed in SEEDS]
        epoch, step, *_ = reached[graphs] = reaching(runs, reference)
        last = "" if until else f"{final_loss(runs):.4f}"
        rows.append(
            [graphs, plan["epochs"], plan["learning_rate"], f"{epoch:g}", f"{step:g}", last]
        )
        print(rows[-1], flush=True)
    eight = follow([*EIGHT, *TRAIN], data, until=reference).reaching(reference)
    header = ["Graphs a step", "Epochs planned", "Learning rate", "Epochs to the reference"]
    about = (
        f"On eight real Horovod ranks, with no setting but the data, the first seed reaches the "
        f"reference in {eight.epoch:g} epochs. {machine('tensorflow', 'horovod')}"
    )
    publish("sooner.md", "epochs", table([*header, "Steps", "Loss at its end"], rows), about)
    rows = []
    for ranks, plan in plans.items():
        graphs = plan["graphs_per_step"]
        epochs = reached[graphs].epoch
        speed_up = reached[1].epoch / epochs * ranks * plan["balance"]
        rows.append([ranks, graphs, f"{epochs:g}", f"{plan['balance']:.2f}", f"{speed_up:.1f}"])
    header = ["Ranks", "Graphs a step", "Epochs (measured)", "Balance (planned)"]
    publish("sooner.md", "projection", table([*header, "Times as soon (projected)"], rows))


if __name__ == "__main__":
    main()
