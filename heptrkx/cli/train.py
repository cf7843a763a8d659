"""Train a model, or resume the run that the same command began."""

import argparse
import atexit
from typing import Any

import heptrkx
from heptrkx.cli import options
from heptrkx.reporting.headline import headline
from heptrkx.system.stop_requests import ignore_warnings
from heptrkx.system.text import table

EXAMPLE = "heptrkx train configs/gnn.yaml --max-edges 400000 --set train.epochs=5"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser, "config")
    options.add_limits(parser)
    parser.add_argument("--profile", action="store_true", help="write a TensorBoard trace")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    atexit.register(ignore_warnings)
    return heptrkx.train(arguments.config, options.overrides(arguments))


def show(summary: dict[str, Any]) -> str:
    state = "finished" if summary["finished"] else f"stopped by {summary['stopped_by']}"
    if not summary["finished"] and "stage" in summary:
        state += f" in the stage {summary['stage']}"
    if summary["steps"] is None:
        return table([("run", summary["dir"] or "not begun"), ("state", state)])
    rows = [
        ("run", summary["dir"]),
        ("steps", f"{summary['steps']} of {summary['total_steps']}, {state}"),
        ("ranks", f"{summary['ranks']} ({summary['mode']}, engine {summary['engine']})"),
        ("device", summary["device"]),
        ("edges a second", summary["edges_per_second"]),
        ("peak memory, MB", round(summary["peak_memory_mb"])),
    ]
    valid = summary["best" if summary["stopped_early"] else "valid"]  # of the weights that serve
    rows += [(f"valid {name}", value) for name, value in headline(valid or {})]
    return table(rows)
