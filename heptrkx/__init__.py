"""Data-parallel training of graph neural networks for particle tracking.

The names in `__all__` are the public interface; every submodule is private. They load on first
use, so that importing the package does not import TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from heptrkx.construction.building import build_graphs
    from heptrkx.data.conversion import convert
    from heptrkx.data.inspection import inspect
    from heptrkx.data.sources import read_graphs
    from heptrkx.environment.doctor import doctor
    from heptrkx.environment.horovod_install import install_horovod
    from heptrkx.errors import InputError, TrainingError
    from heptrkx.exporting.start import export
    from heptrkx.graph import Coordinates, EventGraph
    from heptrkx.inference.evaluate import evaluate
    from heptrkx.inference.prediction import predict, score_edges
    from heptrkx.models.coupling_layer import GraphCoupling
    from heptrkx.planning.description import plan
    from heptrkx.reporting.start import report
    from heptrkx.settings.loading import load_config
    from heptrkx.settings.sections import Config
    from heptrkx.simulation.simulator import simulate
    from heptrkx.training.start import train

_HOMES = {
    "Config": "settings.sections",
    "Coordinates": "graph",
    "EventGraph": "graph",
    "GraphCoupling": "models.coupling_layer",
    "InputError": "errors",
    "TrainingError": "errors",
    "build_graphs": "construction.building",
    "convert": "data.conversion",
    "doctor": "environment.doctor",
    "evaluate": "inference.evaluate",
    "export": "exporting.start",
    "inspect": "data.inspection",
    "install_horovod": "environment.horovod_install",
    "load_config": "settings.loading",
    "plan": "planning.description",
    "predict": "inference.prediction",
    "read_graphs": "data.sources",
    "report": "reporting.start",
    "score_edges": "inference.prediction",
    "simulate": "simulation.simulator",
    "train": "training.start",
}

__all__ = [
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
    "report",
    "score_edges",
    "simulate",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'heptrkx' has no attribute {name!r}")
    return getattr(import_module(f"heptrkx.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
