"""Each engine's speed beside the baselines and the matmul peak, then scaling: `make bench`."""

import argparse
import functools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import peak, scaling
from benchmarks.cases import (
    LARGE,
    LARGE_EVENT,
    REAL_GRAPHS,
    Case,
    Environment,
    StepWorker,
    interleave,
    real_events,
    simulated_event,
)
from benchmarks.publish import machine, publish, save, table
from benchmarks.tuning import Settings, Start, best_settings, with_best_allocator
from heptrkx.event.graph import EventGraph
from heptrkx.planning.ladder import Shape
from heptrkx.programs.running import bfloat16_method

FUSED = "engine fused"
_ORIGINAL = {"model.name": "heptrkx"}
_BASELINES = {
    "interaction": {
        "PyG, plain": Case("pyg", {}),
        "PyG, plain, torch.compile": Case("pyg", {}, ("compiled",)),
        "PyG, factored": Case("pyg", {}, ("factored",)),
        "PyG, factored, torch.compile": Case("pyg", {}, ("factored", "compiled")),
    },
    "heptrkx": {
        "stock graph_nets": Case("stock", _ORIGINAL),
        "PyTorch": Case("torch", _ORIGINAL),
        "PyTorch, torch.compile": Case("torch", _ORIGINAL, ("compiled",)),
    },
}
CASES = {
    model: baselines
    | {
        f"engine {engine}": Case(
            "ours", {"model.name": model, "runtime.engine": engine, "runtime.memory_budget": "14GB"}
        )
        for engine in ("tf", "xla", "fused")
    }
    for model, baselines in _BASELINES.items()
}
IN_BFLOAT16 = "engine fused, bfloat16"
# The baseline on which each framework's settings are tried. Its other variants take the same.
_TUNED_ON = {"tensorflow": CASES["heptrkx"]["stock graph_nets"]}
_TUNED_ON["torch"] = CASES["interaction"]["PyG, factored"]
_FRAMEWORKS = {"stock": "tensorflow", "torch": "torch", "pyg": "torch"}
_PEERS = {"tensorflow": "Stock graph_nets", "torch": "PyTorch"}
ROUNDS = 3

Environments = Mapping[str, Environment]  # by a case's kind
Rates = dict[str, tuple[float, float]]  # each case's edges a second, and the fused engine's


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the real graphs in train/")
    parser.add_argument("--only", choices=[*CASES, "peak", "scaling"], help="one of the parts")
    given = parser.parse_args()
    folder, parts = (
        given.data / "train",
        [given.only] if given.only else [*CASES, "peak", "scaling"],
    )
    if bfloat16_method() != "emulation":
        settings = CASES["interaction"][FUSED].settings | {"runtime.precision": "bfloat16"}
        CASES["interaction"][IN_BFLOAT16] = Case("ours", settings)
    (events, ladder), large = real_events(folder), simulated_event(LARGE)
    for model in (part for part in parts if part in CASES):
        compare(model, events, ladder, large)
    if "peak" in parts:
        peak.run({REAL_GRAPHS: events, LARGE_EVENT: [large]})
    if "scaling" in parts:
        scaling.run(folder)


def compare(
    model: str, events: Sequence[EventGraph], ladder: Sequence[Shape], large: EventGraph
) -> None:
    frameworks = {_FRAMEWORKS[case.kind] for case in _BASELINES[model].values()}
    best = {name: best_settings(name, trial(name, events[len(events) // 2])) for name in frameworks}
    real = together(CASES[model], events, ladder, by_kind(best))
    on_large = {name: with_best_allocator(best[name], trial(name, large)) for name in best}
    report(model, real, in_pairs(model, large, by_kind(on_large)), best, on_large)


def trial(framework: str, event: EventGraph) -> Start:
    return functools.partial(StepWorker, _TUNED_ON[framework], [event], ())


def by_kind(best: Mapping[str, Settings]) -> Environments:
    return {kind: best[name].environment for kind, name in _FRAMEWORKS.items() if name in best}


def together(
    cases: Mapping[str, Case],
    events: Sequence[EventGraph],
    ladder: Sequence[Shape],
    environments: Environments,
) -> Rates:
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(StepWorker(case, events, ladder, environments.get(case.kind)))
            for name, case in cases.items()
        }
        for name, worker in workers.items():
            check_same_model(name, worker, workers[FUSED])
        seconds = interleave({k: (w, range(len(events))) for k, w in workers.items()}, ROUNDS)
    edges = sum(graph.n_edges for graph in events)
    return {name: (edges / spent, edges / seconds[FUSED]) for name, spent in seconds.items()}


def in_pairs(model: str, event: EventGraph, environments: Environments) -> Rates:
    """The cases do not fit in memory together, so each takes turns with the fused engine alone."""
    ladder, rates = [Shape(event.n_nodes + 1, event.n_edges)], {}
    with StepWorker(CASES[model][FUSED], [event]) as fused:
        for name, case in CASES[model].items():
            if name != FUSED:
                with StepWorker(case, [event], ladder, environments.get(case.kind)) as other:
                    check_same_model(name, other, fused)
                    turns = {name: (other, [0]), FUSED: (fused, [0])}
                    seconds = interleave(turns, 1 if model == "heptrkx" else ROUNDS)
                rates[name] = event.n_edges / seconds[name], event.n_edges / seconds[FUSED]
    typical = float(np.median([own for _, own in rates.values()]))
    return rates | {FUSED: (typical, typical)}


def check_same_model(name: str, worker: StepWorker, fused: StepWorker) -> None:
    looser = 200 if name == IN_BFLOAT16 else 1
    if abs(worker.first_loss / fused.first_loss - 1) > 1e-4 * looser:
        raise SystemExit(f"{name} starts at loss {worker.first_loss}, not {fused.first_loss}")
    if worker.first_logits is not None and worker is not fused:
        gap = np.abs(worker.first_logits - fused.first_logits).max()
        print(f"{name}: logits within {gap:.1e} of the fused engine's", flush=True)
        if not gap < 1e-3 * looser:
            raise SystemExit(f"{name} is not the same model")


def report(
    model: str,
    real: Rates,
    whole: Rates,
    best: Mapping[str, Settings],
    on_large: Mapping[str, Settings],
) -> None:
    def cells(own: float, fused: float) -> tuple[str, str]:
        return f"{own:,.0f}", f"{fused / own:.2f}"

    rows = [(name, *cells(*real[name]), *cells(*whole[name])) for name in CASES[model]]
    header = [
        x for y in (REAL_GRAPHS, LARGE_EVENT) for x in (f"{y}, edges/s", "Fused is faster by")
    ]
    settings = (
        f"{_PEERS[name]} was fastest with {best[name]}, and on the large event with "
        f"{on_large[name].allocator}."
        for name in sorted(best)
    )
    note = f"{' '.join(settings)} {machine('tensorflow', 'torch', 'torch-geometric')}"
    publish("speed.md", f"{model} engines", table([f"`{model}`, run by", *header], rows), note)
    if model != "interaction":
        return
    axes = (figure := Figure((7, 3.2), layout="constrained")).subplots()
    rates = {name: rate / 1000 for name, (rate, _) in real.items()}
    colours = ["tab:blue" if name.startswith("engine") else "tab:gray" for name in rates]
    axes.bar_label(axes.barh(list(rates), list(rates.values()), color=colours), fmt=" %.0f")
    axes.set(title="The default model", xlabel="thousand real edges a second", xmargin=0.12)
    axes.invert_yaxis()
    save(figure, "speed.png")


if __name__ == "__main__":
    main()
