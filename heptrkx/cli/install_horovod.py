"""Build Horovod against the installed TensorFlow, and install it with MPI and mpi4py."""

import argparse
from typing import Any

import heptrkx
from heptrkx.system.text import table

EXAMPLE = "heptrkx install-horovod"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace a Horovod that works")
    parser.add_argument(
        "--mpi",
        choices=("auto", "bundled", "none"),
        default="auto",
        help="auto takes the MPI on the PATH, or else Open MPI's wheel; none builds Gloo alone",
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return heptrkx.install_horovod(force=arguments.force, mpi=arguments.mpi)


def show(result: dict[str, Any]) -> str:
    return table(result.items())
