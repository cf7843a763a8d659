"""The folder of a run that is given no output.dir, which the same command always finds again."""

from contextlib import suppress
from typing import Any

from heptrkx.errors import InputError
from heptrkx.runs.folder import RunFolder
from heptrkx.settings.loading import flatten
from heptrkx.settings.recipe import plain_recipe
from heptrkx.settings.sections import Config
from heptrkx.system.cache import digest

_UNNAMED = ("train.optimiser", "train.epochs")


def folder_for(config: Config, identity: dict[str, Any]) -> str:
    """`identity` has the settings that were given, and the data's fingerprints.

    An open recipe is named as Adam's, so that no choice of ours renames a stored run. A command
    that states a part of Adam's gets another folder, unless its run is in that one already.
    """
    if config.output.dir:
        return config.output.dir
    plain = plain_recipe(config, "adam")
    named = {k: v for k, v in (plain | identity).items() if k not in _UNNAMED or v != plain[k]}
    stated = {key: value for key, value in plain.items() if identity.get(key) == value}
    usual = _path(config, named)
    if not (stated and config.model.spec.recipe.follows_scale) or _holds(usual, stated):
        return usual
    return _path(config, named | {"stated": stated})


def _path(config: Config, named: dict[str, Any]) -> str:
    return f"runs/{config._name}-{digest(named)[:8]}"


def _holds(path: str, settings: dict[str, Any]) -> bool:
    folder = RunFolder(path)
    with suppress(InputError):
        return settings.items() <= flatten(folder.manifest().config.model_dump()).items()
    return folder.construction.exists()  # its network has not begun
