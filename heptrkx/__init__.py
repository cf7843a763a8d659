"""Data-parallel training of graph neural networks for particle tracking.

The names in `__all__` are the public interface; every submodule but `layers` is private. They load
on first use, so that importing the package does not import TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heptrkx.version import __version__ as __version__

if TYPE_CHECKING:
    from heptrkx import layers as layers
    from heptrkx.api import *  # noqa: F403

__all__ = [
    *("Callback", "Cartesian", "Config", "Coordinates", "EventGraph", "InputError"),
    *("TrainingError", "batches", "build_graphs", "compare", "convert", "doctor", "evaluate"),
    *("export", "fit", "inspect", "install_horovod", "layers", "load", "load_config", "plan"),
    *("predict", "read_graphs", "reconstruct", "report", "score_edges", "simulate", "train"),
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'heptrkx' has no attribute {name!r}")
    if name == "layers":
        return import_module("heptrkx.layers")
    return getattr(import_module("heptrkx.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
