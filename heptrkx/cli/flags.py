"""The flags that several commands take, and the settings that they stand for."""

import argparse
from typing import Any

Flag = tuple[tuple[str, ...], dict[str, Any]]  # the arguments of `add_argument`

_SHORTHANDS = {"max_nodes": "data", "max_edges": "data", "skip_bad": "data", "profile": "runtime"}


def flag(names: str, metavar: str | None, help: str | None, **options: Any) -> Flag:
    return tuple(names.split()), {"metavar": metavar, "help": help, **options}


def switch(names: str, help: str) -> Flag:
    return tuple(names.split()), {"action": "store_true", "help": help}


def output(metavar: str, help: str = "what to write", required: bool = True) -> Flag:
    return flag("-o --output", metavar, help, required=required)


def of_a_run(optional_data: str = "", name: str = "run", count: str | None = None) -> list[Flag]:
    """`optional_data` is the help of --data, for a command that can do without."""
    weights = "the last weights, or those with the lowest validation loss; by default the last, "
    weights += "unless train.patience ended the run"
    return [
        flag(name, "MODEL", "a run folder, or pretrained:trackml-pixel", nargs=count),
        flag("--data", None, optional_data or _FILES, nargs="+", required=not optional_data),
        flag("--checkpoint", None, weights, choices=("latest", "best")),
        *SETTINGS,
    ]


_FILES, _YAML = "files, folders or globs", "a YAML file of settings"
DATA = flag("data", "DATA", _FILES, nargs="+")
SET = flag("--set", "KEY=VALUE", "a dotted key and a YAML value; may be repeated", action="append")
SETTINGS = [SET, switch("--skip-bad", "go on past bad files, and list them")]
CONFIG = [flag("--config", "CONFIG", _YAML), *SETTINGS]
LIMITS = [
    flag(f"--max-{x}", "N", f"graphs with more {x} are oversize", type=int)
    for x in ("nodes", "edges")
]
OF_TRAINING = [flag("config", "CONFIG", _YAML, nargs="?"), *SETTINGS, *LIMITS]
OVERWRITE = switch("--overwrite", "replace it if it exists")
STORE = [output("STORE.h5"), OVERWRITE]
WORKERS = flag("--workers", "N", "processes; default all cores", type=int)


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    from heptrkx.settings.loading import parse_setting

    settings = dict(map(parse_setting, getattr(arguments, "set", None) or ()))
    for name, section in _SHORTHANDS.items():
        if (value := getattr(arguments, name, None)) is not None and value is not False:
            settings[f"{section}.{name}"] = value
    return settings
