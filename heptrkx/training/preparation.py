"""What a run trains on, opened and checked. `plan` and `train` share this."""

import logging
from contextlib import closing
from pathlib import Path

from heptrkx.data.hits.reading import holds_raw, require_raw
from heptrkx.errors import InputError, about
from heptrkx.loading.selection import Selection, select
from heptrkx.reconstruction.graphs.cuts.builder import CutBuilder, warn_of_losses
from heptrkx.reconstruction.labelled_graphs import cached_graphs
from heptrkx.runs.contract import Contract
from heptrkx.runs.folder import RunFolder
from heptrkx.runs.stages import Stages
from heptrkx.settings.sections import Config
from heptrkx.specs.methods import METHODS
from heptrkx.tasks.task import Task

log = logging.getLogger(__name__)

_IMPURE = 0.05  # of the edges; below it the network has little chance


def is_from_raw(config: Config) -> bool:
    data, raw = config.data, {}
    for key, named in (("data.train", data.train), ("data.valid", data.valid)):
        if named:
            with about(key):
                raw[key] = holds_raw(named, data)
    if any(raw.values()) and not (raw.get("data.train") and all(raw.values())):
        raise InputError("data.train and data.valid must both be raw hits, or both be graphs")
    return any(raw.values())


def trains_in_stages(config: Config) -> bool:
    """Tell whether its graph builder has models to train before the network."""
    if not (config.build.method in METHODS and METHODS[config.build.method].is_trained):
        return False
    if config.data.train is None:
        raise InputError(
            f"build.method={config.build.method} needs raw hits: --set data.train=RAW. "
            "`heptrkx simulate --raw` makes some."
        )
    return is_from_raw(config)


def prepare(config: Config, task: Task, built: bool = False) -> tuple[Selection, Contract]:
    """Open what a run trains on, which it may have `built`, and check its validation data."""
    RunFolder(config.output.dir or ".", writes=True)  # refused now, if it cannot be named so
    if is_from_raw(config):
        config = with_built_graphs(config)
    selection = select(config, task)
    data, signature = selection.data, selection.loading.signature
    frames = data.train.coordinates, selection.stated_coordinates
    contract = Contract(signature, *frames, selection.profile)
    contract.warn_of_direction()
    if cut := selection.profile.truth_pt_cut:
        log.info(
            "truth chose these hits, by pT above %.2g GeV, and every figure below rests on that",
            cut,
        )
    if data.valid is not data.train:
        contract.admit(data.valid, config.data, built=built)
    return selection, contract


def verified(
    selection: Selection, contract: Contract, rank: int, ranks: int
) -> tuple[Selection, Contract]:
    for dataset in selection.data.datasets:
        dataset.verify(rank, ranks)
    return selection, contract


def with_graphs(config: Config, train: Path, valid: Path | None) -> Config:
    data = config.data.for_built_graphs(train=str(train), valid=valid and str(valid))
    return config.model_copy(update={"data": data})


def with_built_graphs(config: Config) -> Config:
    """The settings of a run from raw hits, with the graphs of those hits in their place."""
    if not trains_in_stages(config):
        return _with_cut_graphs(config)
    return with_stage_graphs(config, RunFolder(config.output.dir) if config.output.dir else None)


def with_stage_graphs(config: Config, folder: RunFolder | None) -> Config:
    if folder:
        folder.fetch_stores()
    if not (folder and (stages := Stages(folder)).graphs("data.train").exists()):
        raise InputError(
            f"the graphs of build.method={config.build.method} exist only once `train` has fitted "
            "its stages, and are then kept in stages/ within output.dir. Graphs by cuts need no "
            "training: --set build.method=cuts"
        )
    valid = stages.graphs("data.valid") if config.data.valid else None
    return with_graphs(config, stages.graphs("data.train"), valid)


def _with_cut_graphs(config: Config) -> Config:
    data, builder, stores = config.data, None, []
    for key, named in (("data.train", data.train), ("data.valid", data.valid)):
        if named is None:
            continue
        with about(key):
            raw = require_raw(named, data)
            builder = builder or CutBuilder.for_files(raw, data, config.build)
            with closing(cached_graphs(raw, builder, data)) as store:
                stores.append(store)
    figures = stores[0].notes["construction"]
    warn_of_losses(figures)
    if (figures["purity"] or 1) < _IMPURE:
        log.warning(
            "build.method=cuts leaves only %.1f%% of the edges true, so few tracks will be found. "
            "For whole events: --set build.method=auto",
            100 * figures["purity"],
        )
    return with_graphs(config, stores[0].path, stores[1].path if stores[1:] else None)
