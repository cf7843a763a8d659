"""How a trained run makes graphs of raw hits: as its training graphs were made, less any truth."""

import dataclasses
from collections.abc import Callable

from heptrkx.construction.cuts import CutConstruction
from heptrkx.construction.method import Construction
from heptrkx.data.hits.reading import RawData
from heptrkx.errors import InputError
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.stages import Stages
from heptrkx.settings.data import DataSettings
from heptrkx.settings.sections import BuildSettings
from heptrkx.settings.values import PathLike

_WHOLE = {"phi_sectors": 1, "eta_sectors": 1}


def construction_of(
    folder: RunFolder, raw: RawData, reading: DataSettings, threads: int
) -> Construction:
    """It makes one graph of each event, though training had sectors."""
    profile = folder.manifest().contract.profile
    if folder.construction.exists():
        fitted = Stages(folder).fitted()
        settings = fitted.settings.model_copy(update=_WHOLE)
        return dataclasses.replace(fitted, settings=settings, threads=threads)
    if not (profile and profile.build):
        raise InputError(
            f"{folder.name}: does not know how its training graphs were built, so it cannot take "
            "raw hits. Give it graphs that were built in the same way, or train on raw hits."
        )
    settings = BuildSettings(**profile.build | _WHOLE | {"pt_min": None})
    if settings.method != "cuts":
        raise InputError(
            f"{folder.name}: was trained on graphs that another run built by "
            f"build.method={settings.method}, so it cannot take raw hits. Build their graphs with "
            "that run: heptrkx build-graphs RAW --model RUN_DIR -o graphs.h5"
        )
    return CutConstruction.fitted(raw, settings, reading, by_truth=False)


def construction_for(
    settings: BuildSettings, reading: DataSettings, model: PathLike | None
) -> Callable[[RawData], Construction]:
    """What `build-graphs` builds with: the settings, or else a trained run."""
    if model is not None:
        if settings != BuildSettings():
            raise InputError(f"{model} says how to build the graphs, so no build.* can be set")
        folder = RunFolder(model)
        return lambda raw: construction_of(folder, raw, reading, threads=1)
    if settings.method != "cuts":
        raise InputError(
            f"build.method={settings.method} has to be trained, by `heptrkx train --set "
            "data.train=RAW`. To build graphs as such a run does: --model RUN_DIR"
        )
    return lambda raw: CutConstruction.fitted(raw, settings, reading)
