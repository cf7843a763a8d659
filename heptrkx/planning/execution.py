"""Which engine runs a model on a device."""

from typing import NamedTuple

from heptrkx.errors import InputError
from heptrkx.settings.sections import RuntimeSettings
from heptrkx.specs.engines import ENGINES, EngineSpec
from heptrkx.specs.models import ModelSpec


class Execution(NamedTuple):
    """How a network is run."""

    engine: EngineSpec
    precision: str = "float32"
    device: str = "CPU"


def engines_for(model: ModelSpec, runtime: RuntimeSettings, device: str) -> list[EngineSpec]:
    """Those that the settings allow on this device, fastest first."""
    if runtime.precision == "tf32" and device != "GPU":
        raise InputError(f"runtime.precision=tf32 is for GPUs, and this run is on a {device}")
    names = model.engines if device == "CPU" else (model.accelerator_engine, *model.engines)
    able = [
        engine
        for engine in map(ENGINES.__getitem__, dict.fromkeys(names))
        if device in engine.devices and runtime.precision in engine.precisions
    ]
    allowed = [engine for engine in able if runtime.engine in ("auto", engine.name)]
    if not allowed:
        remedy = f"use runtime.engine={able[0].name}" if able else "use another model"
        if device == "GPU":
            remedy += ", or runtime.device=cpu"
        raise InputError(
            f"runtime.engine={runtime.engine} cannot run this model in {runtime.precision} on a "
            f"{device}, which this run has; {remedy}"
        )
    return allowed
