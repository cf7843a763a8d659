"""The settings that say how a run descends. What the user leaves open, its plan chooses."""

from collections.abc import Mapping
from typing import Any

from heptrkx.settings.loading import flatten, load_config
from heptrkx.settings.sections import Config

USUAL_EPOCHS = 10  # at one graph a step
KEYS = (
    *("train.optimiser", "train.learning_rate", "train.clip_norm", "train.average_steps"),
    *("train.epochs", "batching.graphs_per_step"),
)
# Nearly every gradient is clipped, so all weigh the same though their norms fall a hundredfold.
_SHAMPOO_CLIP = 0.01
# Its steps stay large until the rate falls, and an average takes out the noise that they leave.
_SHAMPOO_AVERAGE = {"train.average_steps": 100}


def open_keys(config: Config) -> list[str]:
    values = flatten(config.model_dump())
    return [key for key in KEYS if values[key] in (None, "auto")]


def filled(config: Config, values: Mapping[str, Any]) -> Config:
    """Set the open keys that are among the `values`."""
    return load_config(config, {key: values[key] for key in open_keys(config) if key in values})


def optimiser_of(config: Config) -> str:
    """Fine-tuning is done by Adam, whose steps shrink where a model has little left to learn."""
    train = config.train
    fine_tunes = train.init_from and train.learning_rate
    return train.optimiser or ("adam" if fine_tunes else config.model.spec.recipe.optimiser)


def plain_recipe(config: Config, optimiser: str) -> dict[str, Any]:
    """What suits the model and that optimiser at one graph a step."""
    own, is_shampoo = config.model.spec.recipe, optimiser == "shampoo"
    return {
        "train.optimiser": optimiser,
        "train.learning_rate": own.shampoo_rate if is_shampoo else own.learning_rate,
        "train.clip_norm": _SHAMPOO_CLIP if is_shampoo else own.clip_norm,
        "train.epochs": USUAL_EPOCHS,
        **(_SHAMPOO_AVERAGE if is_shampoo else {}),
    }


def with_plain_recipe(config: Config) -> Config:
    """For steps that are taken without a plan."""
    return filled(config, plain_recipe(config, optimiser_of(config)))
