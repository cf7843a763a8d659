"""The one place where a run's open settings are settled.

What the user gave always wins. Then come, in turn: the run that is being resumed, the run that is
being fine-tuned, what the hits suggest, and the defaults of the method and the model. What
is then left of the recipe, the run folder fills in, or else the plan.
"""

import logging
from collections.abc import Collection
from contextlib import closing, suppress
from typing import Any

from heptrkx.errors import InputError
from heptrkx.reconstruction.graphs.builder import trained_builder
from heptrkx.runs.folder import RunFolder
from heptrkx.settings import recipe
from heptrkx.settings.data import READING
from heptrkx.settings.loading import flatten, load_config, with_defaults
from heptrkx.settings.sections import Config
from heptrkx.specs.methods import METHODS, USUAL
from heptrkx.specs.tasks import TASKS
from heptrkx.system.user_code import refuse_code_in
from heptrkx.training.preparation import is_from_raw
from heptrkx.training.training_hits import TrainingHits

log = logging.getLogger(__name__)

_FINE_TUNING_RATE = 2e-4
_OF_DATA = (*READING, "coordinates", "edge_features", "halo", "node_target", "pt_cut")
_INHERITED = ("model.", "tracks.", "sampling.", *(f"data.{key}" for key in _OF_DATA))
_HITS_TO_CHOOSE_BY = 300_000
_HITS_FOR_SECTORS, _SECTORS = 20_000, 4  # large events are cut up, for more steps an epoch


def resolve(config: Config, can_train_stages: bool = True) -> Config:
    config = with_inherited(config)
    if with_defaults(config).build.method == "auto" and is_from_raw(config):
        if resumed := _resumed(config):
            config = _filled_from(resumed, config, ("build.", *USUAL))
        elif can_train_stages and TASKS[config.model.task].makes_tracks:
            config = _filled(config, _chosen_by_the_hits(config))
        else:
            config = load_config(config, {"build.method": "cuts"})
    return with_defaults(_with_preferred(config, config.build.method))


def _with_preferred(config: Config, method: str) -> Config:
    return _filled(config, dict(METHODS[method].prefers)) if method in METHODS else config


def with_inherited(config: Config) -> Config:
    """Give a fine-tuned run its source's model, and a low learning rate."""
    if not (source := config.train.init_from):
        return config
    keys: tuple[str, ...] = _INHERITED
    with suppress(InputError):  # which training reports in its turn
        keys += ("build.",) * is_from_raw(config)
    if resumed := _resumed(config):
        return _filled_from(resumed, config, (*keys, "train.learning_rate"))
    config = _filled(config, {"train.learning_rate": _FINE_TUNING_RATE})
    try:
        theirs = (folder := RunFolder(source)).manifest().config
    except InputError:
        return config  # only rank 0 needs to see it, and says so if it cannot
    if not theirs.model.built_in and "name" not in config.model.model_fields_set:
        refuse_code_in(folder.path, "model.name", theirs.model.name)
    if theirs.build.method == "auto" and "build." in keys:  # its model reads plain graphs
        config = _filled(config, {"build.method": "cuts"})
    return _filled_from(theirs, config, keys)


def _resumed(config: Config) -> Config | None:
    with suppress(InputError):
        if config.output.dir and (folder := RunFolder(config.output.dir)).has_checkpoints:
            return folder.manifest().config
    return None


def _filled_from(theirs: Config, config: Config, keys: Collection[str]) -> Config:
    values = {k: v for k, v in flatten(theirs.model_dump()).items() if k.startswith(tuple(keys))}
    method, own = theirs.build.method, config.build
    if own.method not in ("auto", method) or (
        own.method == "auto" and method not in own.possible_methods
    ):
        values = {k: v for k, v in values.items() if not k.startswith(("build.", *USUAL))}
    if config.model.name != theirs.model.name and "name" in config.model.model_fields_set:
        values = {k: v for k, v in values.items() if not k.startswith("model.")}
    return _filled(config, values)


def _filled(config: Config, values: dict[str, Any]) -> Config:
    """Set those of the `values` that the user has left out, or has left open."""
    given, usual = flatten(config.model_dump(exclude_unset=True)), flatten(Config().model_dump())
    can_be_open = (*USUAL, *recipe.KEYS, *config.model.spec.defaults, "build.method")
    kept = [key for key in given if key not in can_be_open or given[key] != usual[key]]
    return load_config(config, {key: value for key, value in values.items() if key not in kept})


def _chosen_by_the_hits(config: Config) -> dict[str, Any]:
    chosen: dict[str, Any] = {"build.method": "cuts"}
    with closing(TrainingHits(config, _HITS_TO_CHOOSE_BY)) as hits:
        for method in (name for name in config.build.possible_methods if METHODS[name].is_trained):
            settings = _with_preferred(config, method).build
            found = trained_builder(method).suitable_settings(hits.fitting_events, settings)
            if isinstance(found, str):
                log.info("build.method=%s does not suit these hits: %s", method, found)
                continue
            chosen = {f"build.{key}": value for key, value in {"method": method, **found}.items()}
            chosen |= {"train.epochs": "auto", "train.validate_epochs": "auto"}
            if hits.datasets["data.train"].n_nodes.mean() > _HITS_FOR_SECTORS:
                chosen["build.phi_sectors"] = _SECTORS
            break
    used = flatten(with_defaults(_filled(config, chosen)).model_dump())
    said = (
        f"{key}={'null' if used[key] is None else used[key]}" for key in (*chosen, "tracks.builder")
    )
    log.info("chosen from the hits: %s", ", ".join(said))
    return chosen
