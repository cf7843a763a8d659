"""Say what works on this machine, and how to mend what does not."""

import argparse
from typing import Any

import heptrkx
from heptrkx.system.text import table

EXAMPLE = "heptrkx doctor"


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no flags of its own."""


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.doctor()


def show(result: dict[str, Any]) -> str:
    rows = []
    for name, check in result["checks"].items():
        rows.append((name, f"{check['status']:8}{check['detail']}"))
        rows += [("", f"{'':8}to mend: {check['remedy']}")] if check["remedy"] else []
    return table(rows)


def status(result: dict[str, Any]) -> int:
    return 0 if result["can_train"] else 1
