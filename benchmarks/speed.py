"""Each engine's speed against stock graph_nets and PyTorch, then scaling: `make bench`."""

import argparse
import importlib.util
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import scaling
from benchmarks.cases import Case, Worker, in_fresh_process, interleave, simulated_event
from benchmarks.publish import machine, publish, save, table
from heptrkx.data.opening import open_dataset
from heptrkx.graph import EventGraph
from heptrkx.planning.ladder import Shape, fit_ladder
from heptrkx.settings.data import DataSettings

_ORIGINAL = {"model.name": "heptrkx"}
CASES = {
    ("heptrkx", "stock graph_nets"): Case("stock", _ORIGINAL),
    ("heptrkx", "PyTorch, eager"): Case("eager", _ORIGINAL),
    ("heptrkx", "PyTorch, torch.compile"): Case("compile", _ORIGINAL),
} | {
    (model, f"engine {engine}"): Case("ours", {"model.name": model, "runtime.engine": engine})
    for model in ("heptrkx", "interaction")
    for engine in ("tf", "xla", "fused")
}
Key = tuple[str, str]
FUSED = "engine fused"
REAL_EVENTS, ROUNDS, LARGE = 6, 3, 400_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the real graphs in train/")
    folder = parser.parse_args().data / "train"
    cases = CASES
    if importlib.util.find_spec("torch") is None:
        print("PyTorch is not installed, so its cases are left out")
        cases = {key: case for key, case in CASES.items() if case.kind in ("ours", "stock")}
    dataset = open_dataset(folder, DataSettings())
    middles = ((np.arange(REAL_EVENTS) + 0.5) / REAL_EVENTS * len(dataset)).astype(int)
    events = [dataset.read(event) for event in np.argsort(dataset.n_edges)[middles]]
    real = on_real_events(cases, events, fit_ladder(dataset.n_nodes, dataset.n_edges, 6))
    large, growth = on_large_event(cases)
    peak = in_fresh_process(matmul_peak)
    report(real, large, growth, peak, events)
    scaling.run(folder)


def on_real_events(
    cases: dict[Key, Case], events: list[EventGraph], ladder: list[Shape]
) -> dict[Key, float]:
    """Real edges a second."""
    with ExitStack() as stack:
        workers = {key: stack.enter_context(Worker(c, events, ladder)) for key, c in cases.items()}
        for (model, name), worker in workers.items():
            loss, expected = worker.first_loss, workers[model, FUSED].first_loss
            if abs(loss / expected - 1) > 1e-4:
                raise SystemExit(f"{name} starts {model} at loss {loss}, not {expected}")
        seconds = interleave({k: (w, range(len(events))) for k, w in workers.items()}, ROUNDS)
    return {key: sum(graph.n_edges for graph in events) / spent for key, spent in seconds.items()}


def on_large_event(
    cases: dict[Key, Case],
) -> tuple[dict[Key, tuple[float, float]], dict[str, float]]:
    """Edges a second, of each case and of the fused engine; its time an edge, large over small.

    The cases do not fit in memory together, so each takes turns with the fused engine alone.
    """
    large, small = simulated_event(LARGE), simulated_event(30_000)
    ladder = [Shape(large.n_nodes + 1, large.n_edges)]
    rates, growth = {}, {}
    for model in ("heptrkx", "interaction"):
        with Worker(cases[model, FUSED], [large, small], []) as fused:
            seconds = interleave({"large": (fused, [0]), "small": (fused, [1] * 10)}, ROUNDS)
            rate = large.n_edges / seconds["large"]
            rates[model, FUSED], growth[model] = (
                (rate, rate),
                10 * small.n_edges / seconds["small"] / rate,
            )
            for key, case in cases.items():
                if key[0] == model and key[1] != FUSED:
                    limited = case._replace(
                        settings=case.settings | {"runtime.memory_budget": "14GB"}
                    )
                    with Worker(limited, [large], ladder) as other:
                        turns = {key: (other, [0]), FUSED: (fused, [0])}
                        seconds = interleave(turns, 1 if model == "heptrkx" else ROUNDS)
                    rates[key] = large.n_edges / seconds[key], large.n_edges / seconds[FUSED]
    return rates, growth


def matmul_peak() -> float:
    """FLOP a second of the best of several large float32 products in NumPy's BLAS."""
    matrix, times = np.ones((2048, 2048), np.float32), []
    for _ in range(12):
        began = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - began)
    return 2 * len(matrix) ** 3 / min(times)


def factored_flop(nodes: int, edges: int, w: int = 64, steps: int = 8) -> float:
    """Of one training step of the factored `heptrkx` model, counting every zero."""
    per_edge = 2 * w * w * (2 + 2 * steps)  # encoder and constant term; two layers a step
    per_node = 2 * w * w * (6 + 6 * steps)  # likewise, with the products for both ends
    return 2 * 3 * (per_edge * edges + per_node * nodes)


def report(
    real: dict[Key, float],
    large: dict[Key, tuple[float, float]],
    growth: dict[str, float],
    peak: float,
    events: list[EventGraph],
) -> None:
    rows = [
        (
            f"`{model}`",
            name,
            f"{rate:,.0f}",
            f"{real[model, FUSED] / rate:.2f}",
            f"{large[model, name][0]:,.0f}",
            f"{large[model, name][1] / large[model, name][0]:.2f}",
        )
        for (model, name), rate in real.items()
    ]
    header = ["Model", "Run by", "Real graphs, edges/s", "Fused is faster by"]
    nodes, edges = (
        sum(sizes) for sizes in zip(*((g.n_nodes, g.n_edges) for g in events), strict=True)
    )
    limit = edges / (factored_flop(nodes, edges) / peak)
    stock = real["heptrkx", "stock graph_nets"]
    publish(
        "speed.md",
        "engines",
        table([*header, f"{LARGE:,} edges, edges/s", "Fused is faster by"], rows),
        f"Fused time an edge at {LARGE:,} edges is {growth['heptrkx']:.2f} times that at 30,000 "
        f"for `heptrkx`, and {growth['interaction']:.2f} times for `interaction`. "
        f"The matmul peak is {peak / 1e9:.0f} GFLOP/s, at which the factored `heptrkx` model "
        f"would reach {limit:,.0f} edges/s: {limit / stock:.1f} times stock graph_nets.",
        machine("tensorflow", *["torch"] * (("heptrkx", "PyTorch, eager") in real)),
    )
    figure = Figure((10, 3.4), layout="constrained")
    for axes, model in zip(figure.subplots(1, 2), ("heptrkx", "interaction"), strict=True):
        rates = {name: rate / 1000 for (own, name), rate in real.items() if own == model}
        colours = ["tab:blue" if name.startswith("engine") else "tab:gray" for name in rates]
        axes.bar_label(axes.barh(list(rates), list(rates.values()), color=colours), fmt=" %.0f")
        axes.set(title=f"{model} model", xlabel="thousand real edges a second", xmargin=0.12)
        axes.invert_yaxis()
    save(figure, "speed.png")


if __name__ == "__main__":
    main()
