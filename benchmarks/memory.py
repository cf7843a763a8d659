"""Peak resident memory, each case in a fresh process: `make bench-memory`."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

import heptrkx
from benchmarks.cases import (
    Case,
    StepWorker,
    in_fresh_process,
    interleave,
    make_stepper,
    resident_bytes,
    simulated_event,
    weights_for,
)
from benchmarks.publish import machine, publish, save, table
from heptrkx.planning.ladder import Shape
from heptrkx.system.machine import memory_limit, peak_memory

_ORIGINAL = {"model.name": "heptrkx"}
_REVERSIBLE = {"model.reversible": True, "model.hidden": 64}
INVERT, KEEP, ON_XLA = "reversible, invert", "reversible, keep", "reversible, invert, XLA"
CASES = {
    "stock graph_nets": Case("stock", _ORIGINAL),
    "PyTorch, checkpointed": Case("torch", _ORIGINAL, ("checkpointed",)),
    "heptrkx, recompute": Case("ours", _ORIGINAL | {"runtime.activations": "recompute"}),
    KEEP: Case("ours", _REVERSIBLE | {"runtime.activations": "keep"}),
    INVERT: Case("ours", _REVERSIBLE | {"runtime.activations": "invert"}),
    ON_XLA: Case("ours", _REVERSIBLE | {"runtime.activations": "invert", "runtime.engine": "xla"}),
}
DEPTHS, SIZES = (4, 8, 16, 32), (30_000, 400_000, 3_000_000)
SMALL, MIDDLE, LARGE = SIZES
# Edges and steps. A point that would not fit, going by the one before, is left out.
_BASELINE = [(SMALL, 4), *((MIDDLE, steps) for steps in DEPTHS), (LARGE, 4)]
POINTS = {
    "stock graph_nets": _BASELINE,
    "PyTorch, checkpointed": _BASELINE,
    "heptrkx, recompute": [(SMALL, 4), (MIDDLE, 4), (MIDDLE, 32)],
    KEEP: [(MIDDLE, 4), (MIDDLE, 16)],
    INVERT: _BASELINE,
    ON_XLA: [(MIDDLE, 4), (MIDDLE, 32), (LARGE, 4)],
}


class Peak(NamedTuple):
    edges: int
    warmed: int  # resident bytes after a step on a tiny event
    peak: int
    predicted: float | None = None

    @property
    def per_edge(self) -> float:
        return (self.peak - self.warmed) / self.edges


def with_settings(case: Case, more: dict[str, Any]) -> Case:
    return case._replace(settings=case.settings | more)


def measure(case: Case, store: Path, tiny: Path, weights: Any, valid: Path | None = None) -> Peak:
    """Our cases run the whole of `heptrkx.train`, loader and all."""
    edges = heptrkx.inspect(store)["edges"]
    if case.kind != "ours":
        stepper = make_stepper(case, [], weights)
        stepper.step(stepper.prepare(next(heptrkx.read_graphs(tiny))))
        warmed = resident_bytes()
        stepper.step(stepper.prepare(next(heptrkx.read_graphs(store))))
        return Peak(edges, warmed, peak_memory())
    with tempfile.TemporaryDirectory() as folder:
        for data in (tiny, store):
            warmed = resident_bytes()
            settings = case.settings | {
                "data.train": data,
                "data.valid": valid if valid and data == store else tiny,
                "train.max_steps": 2
                if edges < 2 * MIDDLE and case.settings["model.steps"] <= 8
                else 1,
                "output.dir": Path(folder, data.stem),
            }
            heptrkx.train(None, settings)
    return Peak(
        edges, warmed, peak_memory(), heptrkx.plan(None, 1, settings)["peak_memory_mb"] * 1e6
    )


def expected_growth(found: dict[tuple[int, int], Peak], edges: int, steps: int) -> float:
    """Bytes, on the line through the two deepest points of the middle event."""
    known = [(at[1], peak.per_edge) for at, peak in found.items() if at[0] == MIDDLE][-2:]
    if edges == LARGE:
        return edges * found[MIDDLE, steps].per_edge
    if len(known) < 2:
        return 0
    (shallow, less), (deep, more) = known
    return edges * (more + (more - less) * (steps - deep) / (deep - shallow))


def main() -> None:
    cases = {
        k: c for k, c in CASES.items() if c.kind != "torch" or importlib.util.find_spec("torch")
    }
    with tempfile.TemporaryDirectory() as folder:
        stores = {edges: Path(folder, f"{edges}.h5") for edges in (100, *SIZES)}
        for edges, path in stores.items():
            heptrkx.convert([simulated_event(edges)], path)
        peaks: dict[str, dict[tuple[int, int], Peak]] = {name: {} for name in cases}
        for name, case in cases.items():
            for edges, steps in POINTS[name]:
                if expected_growth(peaks[name], edges, steps) < 0.7 * memory_limit():
                    deep = with_settings(case, {"model.steps": steps})
                    peak = in_fresh_process(
                        measure, deep, stores[edges], stores[100], weights_for(deep)
                    )
                    peaks[name][edges, steps] = peak
                    print(name, steps, peak, flush=True)
        narrow = with_settings(CASES[INVERT], {"model.hidden": 32, "model.steps": 8})
        whole = in_fresh_process(measure, narrow, stores[LARGE], stores[100], None, stores[LARGE])
    report(peaks, whole, {engine: time_ratio(engine) for engine in ("fused", "xla")})


def time_ratio(engine: str) -> float:
    """Step time of `invert` over `keep`, at 4 steps, taking turns."""
    event = simulated_event(MIDDLE)
    ladder = [Shape(event.n_nodes + 1, event.n_edges)]
    invert, keep = (
        with_settings(CASES[name], {"runtime.engine": engine}) for name in (INVERT, KEEP)
    )
    with StepWorker(invert, [event], ladder) as one, StepWorker(keep, [event], ladder) as other:
        seconds = interleave({INVERT: (one, [0]), KEEP: (other, [0])}, 3)
    return seconds[INVERT] / seconds[KEEP]


def report(
    peaks: dict[str, dict[tuple[int, int], Peak]], whole: Peak, ratios: dict[str, float]
) -> None:
    def cell(name: str, point: tuple[int, int]) -> str:
        if point not in peaks[name]:
            return "too large" if point in POINTS[name] else ""
        peak = peaks[name][point]
        error = f" ({peak.predicted / peak.peak - 1:+.0%})" if peak.predicted else ""
        return f"{peak.per_edge / 1000:.2f}{error}"

    points = sorted({point for each in POINTS.values() for point in each})
    rows = [
        (f"{edges:,}", steps, *(cell(n, (edges, steps)) for n in peaks)) for edges, steps in points
    ]
    publish(
        "memory.md",
        "peaks",
        table(["Edges", "`model.steps`", *peaks], rows),
        f"One event of {whole.edges:,} edges trains and validates unsplit at width 32 and "
        "`model.steps=8`, "
        f"in a process whose peak is {whole.peak / 1e9:.2f} GB (`plan`: "
        f"{(whole.predicted or 0) / 1e9:.2f} GB). At {MIDDLE:,} edges a step under `invert` takes "
        f"{ratios['fused']:.2f} times as long as under `keep` on the fused engine, and "
        f"{ratios['xla']:.2f} times on XLA.",
        machine("tensorflow", *["torch"] * ("PyTorch, checkpointed" in peaks)),
    )
    figure = Figure((10, 4), layout="constrained")
    by_depth, by_size = figure.subplots(1, 2)
    for name, found in peaks.items():
        depths = {
            steps: p.per_edge / 1000 for (edges, steps), p in found.items() if edges == MIDDLE
        }
        by_depth.plot(list(depths), list(depths.values()), "o-", label=name)
        sizes = {p.edges: p.peak / 1e9 for (edges, steps), p in found.items() if steps == 4}
        by_size.plot(list(sizes), list(sizes.values()), "o-")
    by_depth.set(xscale="log", yscale="log", xlabel="steps", ylabel="peak growth, KB an edge")
    by_depth.set_xticks(DEPTHS, list(map(str, DEPTHS)))
    by_depth.set_xticks([], minor=True)
    by_depth.set_title(f"{MIDDLE:,} edges")
    by_size.set(
        xscale="log", yscale="log", xlabel="edges", ylabel="process peak, GB", title="4 steps"
    )
    figure.legend(loc="outside right center", frameon=False)
    save(figure, "memory.png")


if __name__ == "__main__":
    main()
