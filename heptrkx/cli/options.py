"""Flags that several commands take, and the settings that they stand for."""

import argparse
from typing import Any

_SHORTHANDS = {
    "max_nodes": "data.max_nodes",
    "max_edges": "data.max_edges",
    "skip_bad": "data.skip_bad",
    "profile": "runtime.profile",
}


def add_settings(parser: argparse.ArgumentParser, config: str | None = "--config") -> None:
    """`config` is how the YAML file is named: `--config`, `config` (positional) or not at all."""
    if config:
        count = {"nargs": "?"} if config == "config" else {}
        parser.add_argument(config, metavar="CONFIG", help="a YAML file of settings", **count)  # type: ignore[arg-type]
    add_set(parser)
    parser.add_argument(
        "--skip-bad", action="store_true", help="go on past bad files, and list them"
    )


def add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a dotted key and a YAML value; may be repeated",
    )


def add_limits(parser: argparse.ArgumentParser) -> None:
    for what in ("nodes", "edges"):
        parser.add_argument(
            f"--max-{what}", type=int, metavar="N", help=f"graphs with more {what} are oversize"
        )


def add_store_output(parser: argparse.ArgumentParser, workers: bool = True) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="STORE.h5", help="what to write")
    parser.add_argument("--overwrite", action="store_true", help="replace it if it exists")
    if workers:
        parser.add_argument("--workers", type=int, metavar="N", help="processes; default all cores")


def add_run(
    parser: argparse.ArgumentParser, optional_data: str = "", several: bool = False
) -> None:
    """`optional_data` is the help of --data, for a command that can do without."""
    parser.add_argument(
        "run",
        metavar="MODEL",
        nargs="+" if several else None,
        help="a run folder, or pretrained:trackml-pixel",
    )
    parser.add_argument(
        "--data",
        nargs="+",
        required=not optional_data,
        help=optional_data or "files, folders or globs",
    )
    parser.add_argument(
        "--checkpoint",
        choices=("latest", "best"),
        help="the last weights, or those with the lowest validation loss; by default the last, "
        "unless train.patience ended the run",
    )
    add_settings(parser, config=None)


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    from heptrkx.settings.loading import parse_setting

    settings = dict(map(parse_setting, arguments.set))
    for flag, key in _SHORTHANDS.items():
        value = getattr(arguments, flag, None)
        if value is not None and value is not False:
            settings[key] = value
    return settings
