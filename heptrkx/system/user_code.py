"""Importing the class that a setting names as `package.module:Class`.

Settings also come from run folders, which people pass around, so the name is not trusted.
"""

import os
import pkgutil
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from heptrkx.errors import InputError


def import_subclass(name: str, base: type, kind: str) -> Any:
    """The class, if it is a `base`, which messages call `kind`. Nothing is called."""
    package, *inner = name.partition(":")[0].split(".")
    # Importing a package's __main__ runs it as a program, and so do some of Python's own modules.
    if "__main__" in inner or (package != "__main__" and package in sys.stdlib_module_names):
        raise InputError(f"is not {kind}, so it was not imported")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    found = pkgutil.resolve_name(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"is not {kind}, so it was not called")
    return found


def refuse_code_in(folder: Path, name: str) -> None:
    """Refuse a name whose import would run a file in `folder`, unless the user has chosen to
    import from there."""
    module = name.partition(":")[0]
    chosen = [Path(x).resolve() for x in os.environ.get("PYTHONPATH", "").split(os.pathsep) if x]
    if module in sys.modules or Path.cwd().resolve() in chosen:
        return
    for source in _sources(module):
        if source.is_relative_to(folder.resolve()) and source.is_relative_to(Path.cwd().resolve()):
            raise InputError(
                f"{folder}: its model.name {name} would run {source}, which came with the run. "
                "Read that file first; then PYTHONPATH=. before the command allows it."
            )


def _sources(module: str) -> Iterator[Path]:
    """The files that importing `module` would run."""
    folders = [*sys.path, os.getcwd()]
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return
        if spec.origin:
            yield Path(spec.origin).resolve()
        folders = list(spec.submodule_search_locations or [])
