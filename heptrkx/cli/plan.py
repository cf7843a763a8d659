"""Say what training would do, without starting TensorFlow."""

import argparse
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.specs.engines import ENGINES
from heptrkx.system.text import table

EXAMPLE = "heptrkx plan configs/gnn.yaml --ranks 8 --max-nodes 3000"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser, "config")
    options.add_limits(parser)
    parser.add_argument("--ranks", type=int, default=1, metavar="N", help="replicas; default 1")
    parser.add_argument(
        "--local-ranks",
        type=int,
        default=1,
        metavar="N",
        help="how many ranks share a host's memory; default 1",
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = options.overrides(arguments)
    return heptrkx.plan(arguments.config, arguments.ranks, settings, arguments.local_ranks)


def show(plan: dict[str, Any]) -> str:
    shapes = ", ".join(f"{s['nodes']:,} x {s['edges']:,}" for s in plan["ladder"])
    pads = ENGINES[plan["engine"]].static_shapes
    where = "" if pads else f" on XLA; engine {plan['engine']} pads nothing"
    rows = [
        ("graphs", plan["graphs"]),
        ("dropped", f"{plan['dropped']:,} ({plan['dropped_edge_share']:.1%} of the edges)"),
        ("split", f"{plan['split']:,} (into {plan['pieces']:,} pieces)"),
    ]
    if plan["samples"]:
        rows.append(("samples an epoch", plan["samples"]))
    if plan["shared"]:
        halos = f"halos add up to {plan['halo_share']:.0%}"
        rows.append(("shared among ranks", f"{plan['shared']:,} ({halos})"))
    rows += [
        ("validation graphs", plan["valid_graphs"]),
        ("graphs a step", plan["graphs_per_step"]),
        ("steps", f"{plan['steps_per_epoch']:,} an epoch, {plan['steps']:,} in all"),
        ("balance", f"{plan['balance']:.3f} on {plan['ranks']:,} rank(s)"),
        ("idle ranks", plan["idle_ranks"]),
        ("shapes", f"{plan['shapes']} (nodes x edges: {shapes})" if shapes else "any"),
        ("padding waste", f"{plan['padding_waste']:.1%}{where if shapes else ''}"),
        ("device", plan["device"]),
        ("engine", plan["engine"]),
        ("activations", ", ".join(plan["activations"])),
        ("predicted peak", f"{plan['peak_memory_mb']:,.0f} MB a process"),
    ]
    if plan["read_ahead"]:
        ahead = f"{plan['read_ahead']:,} samples, with a cache of {plan['cache_mb']:,.0f} MB"
        rows.append(("read ahead", ahead))
    if plan["store_mb"]:
        rows.append(("of which the store", f"{plan['store_mb']:,.0f} MB"))
    return table([*rows, ("memory budget", f"{plan['memory_budget_mb']:,.0f} MB")])
