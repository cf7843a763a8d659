"""Settling how a model will run here: the backend, the engine and the memory budget."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from heptrkx.distributed.backend import Backend
from heptrkx.distributed.devices import gpu_memory
from heptrkx.engines.build import library_path
from heptrkx.engines.fused import ops
from heptrkx.errors import InputError
from heptrkx.graph import Inputs
from heptrkx.loading.placement import check_room
from heptrkx.models.network import Execution, Network, build_network
from heptrkx.planning.execution import expected_engine
from heptrkx.planning.footprint import Footprint
from heptrkx.settings.sections import Config
from heptrkx.system.launch import Launch
from heptrkx.system.machine import memory_limit

log = logging.getLogger(__name__)

_TPU_CORE_MEMORY = 8 << 30  # the smallest there is


@dataclass(frozen=True)
class Runtime:
    backend: Backend
    execution: Execution
    network: Network
    inputs: Inputs
    footprint: Footprint
    budget: int


def start_runtime(
    config: Config, inputs: Inputs, backend: Backend, launch: Launch, held: int = 0
) -> Runtime:
    """Every rank calls this together. `held` is the bytes of the store that this one will hold."""
    # Float32 means float32: accelerators would otherwise multiply in fewer bits.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    on_host = backend.device == "CPU"
    engine = backend.together(lambda: _engine(config, not on_host))
    execution = Execution(engine, config.runtime.precision, not on_host)
    budget = config.runtime.memory_budget or _budget(backend, launch)
    if not config.model.built_in:  # a module that one rank cannot import must not strand the rest
        backend.together(lambda: build_network(config.model, inputs, execution, config.train.seed))
    network = build_network(config.model, inputs, execution, config.train.seed, backend.scope)
    host = Footprint.of(config, inputs, engine, replicas=backend.local_replicas)
    room = (budget if on_host else memory_limit() // launch.local_size) - host.peak(0, 0, "keep")
    backend.together(lambda: check_room(config, held, room))
    footprint = replace(host, held=held) if on_host else replace(host, replicas=1, on_host=False)
    # Ranks may differ in memory, but all must arrive at the same plan.
    budget, footprint = min(
        backend.allgather((budget, footprint)), key=lambda pair: pair[0] - pair[1].held
    )
    return Runtime(backend, execution, network, inputs, footprint, budget)


def reserve_memory(runtime: Runtime, peak: int) -> None:
    """Have TensorFlow's allocator map one region for all steps. Only what is used becomes resident.

    It would otherwise add a region for each larger event and keep the old ones, unused.
    """
    if runtime.backend.device == "CPU" and os.environ.get("TF_CPU_ALLOCATOR_USE_BFC") == "true":
        megabytes = max(0, peak - runtime.footprint.peak(0, 0, "keep")) * 3 // 2 >> 20
        with suppress(tf.errors.ResourceExhaustedError):  # then regions are added as needed
            tf.raw_ops.Empty(shape=[megabytes, 1 << 18], dtype=tf.float32, init=False)


def read_variables(variables: Mapping[str, tf.Variable]) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in variables.items()}


def assign_variables(
    variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]
) -> None:
    wanted = {name: tuple(variable.shape) for name, variable in variables.items()}
    found = {name: value.shape for name, value in values.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise InputError(
                f"the checkpoint does not fit the model: {name} has shape {found.get(name)} "
                f"there and {wanted.get(name)} here"
            )
    for name, variable in variables.items():
        variable.assign(values[name])


def _engine(config: Config, accelerator: bool) -> str:
    engine, why = expected_engine(config, accelerator, library_path().exists())
    if engine == "fused":
        try:
            ops()
        except InputError as error:
            if config.runtime.engine == "fused":
                raise InputError(f"runtime.engine=fused: {error}") from None
            log.warning(
                "runtime.engine=auto falls back to xla: %s", error, extra={"every_rank": True}
            )
            return "xla"
    if config.runtime.engine == "auto":
        log.info("runtime.engine=auto chose %s, %s", engine, why)
    if engine != "xla" and config.batching.mode == "pad":
        log.info("engine %s needs no static shapes, so batching.mode=pad adds no padding", engine)
    return engine


def _budget(backend: Backend, launch: Launch) -> int:
    if backend.device == "TPU":
        return _TPU_CORE_MEMORY
    if backend.device == "CPU":
        return memory_limit() // launch.local_size
    return gpu_memory(backend, launch) or memory_limit() // launch.local_size
