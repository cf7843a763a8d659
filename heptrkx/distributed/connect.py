"""Starting the backend that the settings and the launcher call for."""

from heptrkx.distributed import devices, strategy_backend
from heptrkx.distributed.backend import Backend
from heptrkx.distributed.horovod_backend import HorovodBackend
from heptrkx.errors import InputError
from heptrkx.planning.devices import Devices, check_device, choose_devices
from heptrkx.settings.sections import DistributedSettings, RuntimeSettings
from heptrkx.system.launch import Launch, from_tf_config, is_elastic
from heptrkx.system.machine import cores_per_rank


def connect(settings: DistributedSettings, runtime: RuntimeSettings, launch: Launch) -> Backend:
    gpus = len(devices.visible_gpus()) if runtime.device in ("auto", "gpu") else 0
    chosen = choose_devices(settings, runtime.device, launch, gpus)
    _check(settings, launch, chosen.mode)
    backend = _start(chosen, settings, runtime, launch)
    backend.why = chosen.why if settings.mode == "auto" else None
    return backend


def check_hardware(backend: Backend, runtime: RuntimeSettings) -> None:
    """Whether this rank has the device that the settings need."""
    check_device(runtime.device, backend.hardware.kind)
    if runtime.precision == "tf32" and backend.hardware.kind == "GPU" and not devices.has_tf32():
        raise InputError(
            f"runtime.precision=tf32 needs compute capability 8.0, and the {backend.hardware.name} "
            "is older"
        )


def _start(
    chosen: Devices, settings: DistributedSettings, runtime: RuntimeSettings, launch: Launch
) -> Backend:
    mode, kind, count, _ = chosen
    if mode == "tpu":
        return strategy_backend.tpu(settings.tpu, settings.zone)
    # Collectives, and ops that feed an accelerator, must not queue behind each other.
    concurrent = count + 1 if mode == "multi_worker" else count
    if kind == "GPU":
        concurrent = 0  # as many as TensorFlow likes
    devices.set_threads(runtime.threads or cores_per_rank(launch.local_size), concurrent)
    if kind == "GPU":
        hardware = devices.claim_gpus(launch, count)
    else:
        hardware = devices.claim_cpu(count if mode == "mirrored" else 1)
    if mode == "horovod":
        return HorovodBackend(hardware, launch)
    if mode == "mirrored":
        return strategy_backend.mirrored(hardware)
    if mode == "multi_worker":
        cluster = from_tf_config()
        if cluster is None:
            raise InputError("distributed.mode=multi_worker needs the cluster in TF_CONFIG")
        return strategy_backend.multi_worker(hardware, cluster)
    return Backend(hardware)


def _check(settings: DistributedSettings, launch: Launch, mode: str) -> None:
    if launch.size > 1 and mode not in ("horovod", "multi_worker"):
        raise InputError(
            f"{launch.launcher} started {launch.size} processes, but distributed.mode={mode} is "
            "for one; use horovod or multi_worker"
        )
    if is_elastic() and mode != "horovod":
        raise InputError(f"an elastic launch needs distributed.mode=horovod, not {mode}")
    if mode != "mirrored" and (settings.replicas or 1) > 1:
        raise InputError(f"distributed.replicas is for distributed.mode=mirrored, not {mode}")
    if mode != "tpu" and settings.tpu:
        raise InputError(f"distributed.tpu is for distributed.mode=tpu, not {mode}")
