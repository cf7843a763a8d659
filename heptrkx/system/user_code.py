"""Importing the class or function that a setting names as `package.module:name`.

Settings also come from run folders, which people pass around, so the name is not trusted.
"""

import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from heptrkx.errors import InputError


def import_checked(name: str, is_right: Callable[[Any], bool], kind: str) -> Any:
    """What is named, if it is of the right kind, which messages call `kind`. It is not called."""
    package, *inner = name.partition(":")[0].split(".")
    # Importing a package's __main__ runs it as a program, and so do some of Python's own modules.
    if "__main__" in inner or (package != "__main__" and package in sys.stdlib_module_names):
        raise InputError(f"is not {kind}, so it was not imported")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    found = pkgutil.resolve_name(name)
    if not is_right(found):
        raise InputError(f"is not {kind}, so it was not called")
    return found


@contextmanager
def users_errors(key: str, name: str) -> Iterator[None]:
    """Around the import and the first call of a user's code, which may raise anything."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key} {name}: {error}") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{key} {name}: cannot build it: {cause}") from error


def refuse_code_in(folder: Path, key: str, name: str) -> None:
    """Refuse a name whose import would run a file in `folder`, unless the user has chosen to
    import from there."""
    module = name.partition(":")[0]
    chosen = [Path(x).resolve() for x in os.environ.get("PYTHONPATH", "").split(os.pathsep) if x]
    if module in sys.modules or Path.cwd().resolve() in chosen:
        return
    for source in _sources(module):
        if source.is_relative_to(folder.resolve()) and source.is_relative_to(Path.cwd().resolve()):
            raise InputError(
                f"{folder}: its {key} {name} would run {source}, which came with the run. "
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
