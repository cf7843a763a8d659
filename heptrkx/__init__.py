"""Data-parallel training of graph neural networks for particle tracking.

The names in `__all__` are the public interface; every submodule is private. They load on first
use, so that importing the package does not import TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heptrkx.version import __version__ as __version__

if TYPE_CHECKING:
    from heptrkx.api import (
        build_graphs,
        convert,
        doctor,
        evaluate,
        export,
        inspect,
        install_horovod,
        plan,
        predict,
        read_graphs,
        reconstruct,
        report,
        score_edges,
        simulate,
        train,
    )
    from heptrkx.errors import InputError, TrainingError
    from heptrkx.graph import Cartesian, Coordinates, EventGraph
    from heptrkx.models.coupling_layer import GraphCoupling
    from heptrkx.settings.loading import load_config
    from heptrkx.settings.sections import Config

# The modules of the names that are not in `api`.
_HOMES = {
    "Cartesian": "graph",
    "Config": "settings.sections",
    "Coordinates": "graph",
    "EventGraph": "graph",
    "GraphCoupling": "models.coupling_layer",
    "InputError": "errors",
    "TrainingError": "errors",
    "load_config": "settings.loading",
}

__all__ = [
    "Cartesian",
    "Config",
    "Coordinates",
    "EventGraph",
    "GraphCoupling",
    "InputError",
    "TrainingError",
    "build_graphs",
    "convert",
    "doctor",
    "evaluate",
    "export",
    "inspect",
    "install_horovod",
    "load_config",
    "plan",
    "predict",
    "read_graphs",
    "reconstruct",
    "report",
    "score_edges",
    "simulate",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'heptrkx' has no attribute {name!r}")
    return getattr(import_module(f"heptrkx.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
