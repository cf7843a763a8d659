"""A network made ready to run here, as the plan has settled it."""

import functools
import os
from contextlib import suppress
from dataclasses import dataclass, replace

import tensorflow as tf

from heptrkx.distributed.backend import HOST, Backend
from heptrkx.distributed.devices import visible_gpus
from heptrkx.engines.op import op_library
from heptrkx.errors import InputError
from heptrkx.event.graph import Signature
from heptrkx.inference.losses import Loss, loss_of
from heptrkx.inference.predictor import announce_bfloat16, describe_execution
from heptrkx.models.network import Network, build_network
from heptrkx.models.user_module import try_user_module
from heptrkx.planning.execution import Execution, engines_for
from heptrkx.planning.machine import Machine
from heptrkx.planning.memory import MemoryPlan
from heptrkx.settings.sections import ModelSettings, RuntimeSettings
from heptrkx.system.gpus import gpu_sharers, own_gpu
from heptrkx.system.launch import detect
from heptrkx.system.machine import memory_limit
from heptrkx.tasks.task import Task


@dataclass(frozen=True)
class Runtime:
    backend: Backend
    execution: Execution
    memory: MemoryPlan
    task: Task
    network: Network

    @property
    def model(self) -> ModelSettings:
        return self.memory.footprint.model

    @functools.cached_property
    def loss(self) -> Loss:
        """A user's own is imported only by what measures a loss."""
        return loss_of(self.task, self.memory.footprint.signature.node_outputs)

    @property
    def trainable(self) -> list[tf.Variable]:
        return list(self.network.trainable.values())


def survey(
    model: ModelSettings, settings: RuntimeSettings, signature: Signature, backend: Backend
) -> list[Machine]:
    """What each rank has, once all know that they can run the model. All call this together."""
    kind = backend.hardware.kind
    problem = backend.together(lambda: _try_model(model, settings, signature, kind))
    launch = replace(detect(), rank=backend.rank, size=backend.size)
    gpus, share = len(visible_gpus()) if kind == "GPU" else 0, 0
    if any(backend.allgather(gpus)):
        gpu = own_gpu(launch, backend.local_replicas)
        share = gpu.granted(gpu_sharers(backend, gpu))
    own = Machine(launch, backend.local_replicas, gpus, memory_limit(), share, problem)
    return backend.allgather(own)


def start_runtime(
    backend: Backend, execution: Execution, memory: MemoryPlan, task: Task, seed: int
) -> Runtime:
    # Float32 means float32: accelerators would otherwise multiply in fewer bits.
    tf.config.experimental.enable_tensor_float_32_execution(execution.precision == "tf32")
    model, signature = memory.footprint.model, memory.footprint.signature
    network = build_network(model, signature, execution, seed, backend.scope)
    return Runtime(backend, execution, memory, task, network)


def describe_runtime(execution: Execution, backend: Backend) -> str:
    under = ""
    if backend.mode != Backend.mode:
        under = f" under {backend.mode}" + (f", since {backend.why}" if backend.why else "")
    return describe_execution(execution, backend.hardware.name, backend.replicas, under)


def reserve_memory(runtime: Runtime, peak: int) -> None:
    """Have TensorFlow's allocator map one region for all steps. Only what is used becomes resident.

    It would otherwise add a region for each larger graph and keep the old ones, unused.
    """
    if runtime.execution.device == "CPU" and os.environ.get("TF_CPU_ALLOCATOR_USE_BFC") == "true":
        megabytes = max(0, peak - runtime.memory.footprint.fixed("keep")) * 3 // 2 >> 20
        with suppress(tf.errors.ResourceExhaustedError), tf.device(HOST):  # or none is mapped
            tf.raw_ops.Empty(shape=[megabytes, 1 << 18], dtype=tf.float32, init=False)


def _try_model(
    model: ModelSettings, settings: RuntimeSettings, signature: Signature, device: str
) -> str | None:
    """Raises what stops the model here. Returns why the fused op cannot run, if it is wanted."""
    if not model.built_in:
        try_user_module(model, signature)
    first, *others = engines_for(model.spec, settings, device)
    try:
        if first.needs_kernel:
            op_library()
            if settings.precision == "bfloat16":
                announce_bfloat16()
    except InputError as error:
        if not others:
            raise InputError(f"runtime.engine={first.name}: {error}") from None
        return str(error)
    return None
