"""Starting the backend that the settings and the launcher call for."""

import logging

from heptrkx.distributed import devices, strategy_backend
from heptrkx.distributed.backend import Backend
from heptrkx.distributed.horovod_backend import HorovodBackend
from heptrkx.errors import InputError
from heptrkx.planning.devices import choose_devices
from heptrkx.settings.sections import DistributedSettings
from heptrkx.system.launch import Launch, from_tf_config, is_elastic
from heptrkx.system.machine import cores_per_rank

log = logging.getLogger(__name__)


def connect(settings: DistributedSettings, threads: int | None, launch: Launch) -> Backend:
    mode, device, count, why = choose_devices(settings, launch, len(devices.visible_gpus()))
    if settings.mode == "auto":
        log.info("distributed.mode=auto chose %s: %s", mode, why)
    _check(settings, launch, mode)
    if mode == "tpu":
        return strategy_backend.tpu(settings.tpu, settings.zone)

    # Collectives, and ops that feed an accelerator, must not queue behind each other.
    concurrent = count + 1 if mode == "multi_worker" else count
    if device == "GPU":
        devices.claim_gpus(launch, count)
        concurrent = 0  # as many as TensorFlow likes
    devices.set_threads(threads or cores_per_rank(launch.local_size), concurrent)
    if mode == "horovod":
        return HorovodBackend(device, launch)
    if mode == "mirrored":
        names = devices.split_cpu(count) if device == "CPU" else None
        return strategy_backend.mirrored(device, names)
    if mode == "multi_worker":
        cluster = from_tf_config()
        if cluster is None:
            raise InputError("distributed.mode=multi_worker needs the cluster in TF_CONFIG")
        return strategy_backend.multi_worker(device, cluster)
    return Backend(device)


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
