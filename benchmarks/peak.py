"""How near the fused engine comes to the machine's matmul peak, and what bfloat16 adds."""

from collections.abc import Mapping, Sequence

from benchmarks.cases import MATMUL, Case, StepWorker, interleave
from benchmarks.publish import machine, publish, table
from benchmarks.steppers import MATMUL_FLOP
from heptrkx.event.graph import EventGraph
from heptrkx.programs.running import bfloat16_method
from heptrkx.settings.sections import ModelSettings

_WIDE = {"model.hidden": 128, "model.steps": 8, "runtime.memory_budget": "14GB"}
WIDE, IN_BFLOAT16 = "`interaction`, 128 wide, 8 hops", "The same in bfloat16"
CASES = {
    "`interaction`, 32 wide, 4 hops": Case("ours", {}),
    "`heptrkx`": Case("ours", {"model.name": "heptrkx"}),
    WIDE: Case("ours", _WIDE),
}
ROUNDS = 3


def flop(model: ModelSettings, events: Sequence[EventGraph]) -> float:
    """Of the products in a factored training step on each event, counting every zero."""
    assert model.hidden and model.steps
    if model.name == "heptrkx":  # its matrices are twice as large
        per_edge, per_node = 2 * (2 + 2 * model.steps), 2 * (6 + 6 * model.steps)
    else:  # an encoder, the hops and the score, without their narrow layers
        per_edge, per_node = 1 + 2 * model.steps + 1, 1 + 6 * model.steps + 2
    matrices = sum(per_edge * graph.n_edges + per_node * graph.n_nodes for graph in events)
    return 3 * 2 * model.hidden**2 * matrices


def run(sets: Mapping[str, Sequence[EventGraph]]) -> None:
    method, cases = bfloat16_method(), dict(CASES)
    if method != "emulation":
        cases[IN_BFLOAT16] = Case("ours", _WIDE | {"runtime.precision": "bfloat16"})
    rows = []
    with StepWorker(MATMUL, [None]) as matmul:
        for name, case in cases.items():
            row = [name]
            for events in sets.values():
                seconds, peak = beside_the_peak(case, events, matmul)
                share = flop(case.config.model, events) / seconds / peak
                row.append(f"{share:.0%} of {peak / 1e9:.0f} GFLOP/s")
            rows.append(row)
    publish(
        "speed.md",
        "peak",
        table(["Model", *sets], rows),
        f"{machine('tensorflow', 'numpy')} There bfloat16 multiplies by {method}.",
    )


def beside_the_peak(
    case: Case, events: Sequence[EventGraph], matmul: StepWorker
) -> tuple[float, float]:
    """Seconds for the events, and the FLOP a second of the products that ran between them."""
    with StepWorker(case, events) as worker:
        turns = {"model": (worker, range(len(events))), "peak": (matmul, [0] * len(events))}
        seconds = interleave(turns, ROUNDS)
    return seconds["model"], MATMUL_FLOP * len(events) / seconds["peak"]
