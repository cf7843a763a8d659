"""Starting the backend that the settings and the launcher call for."""

import logging
import os

from heptrkx.distributed import devices, strategy_backend
from heptrkx.distributed.backend import Backend
from heptrkx.distributed.horovod_backend import HorovodBackend
from heptrkx.errors import InputError
from heptrkx.settings.sections import Config
from heptrkx.system.launch import Launch, from_tf_config
from heptrkx.system.machine import cores_per_rank

log = logging.getLogger(__name__)


def connect(config: Config, launch: Launch) -> Backend:
    settings = config.distributed
    mode = _choose(config, launch) if settings.mode == "auto" else settings.mode
    if launch.size > 1 and mode not in ("horovod", "multi_worker"):
        raise InputError(
            f"{launch.launcher} started {launch.size} processes, but distributed.mode={mode} is "
            "for one; use horovod or multi_worker"
        )
    if os.environ.get("HOROVOD_ELASTIC") == "1" and mode != "horovod":
        raise InputError(f"an elastic launch needs distributed.mode=horovod, not {mode}")
    if mode != "mirrored" and (settings.replicas or 1) > 1:
        raise InputError(f"distributed.replicas is for distributed.mode=mirrored, not {mode}")
    if mode != "tpu" and settings.tpu:
        raise InputError(f"distributed.tpu is for distributed.mode=tpu, not {mode}")
    threads = config.runtime.threads or cores_per_rank(launch.local_size)
    if mode == "tpu":
        return strategy_backend.tpu(settings.tpu, settings.zone)

    gpus = devices.claim_gpus(launch, 1 if mode in ("single", "horovod") else settings.replicas)
    device = "GPU" if gpus else "CPU"
    # Collectives, and ops that feed an accelerator, must not queue behind each other.
    concurrent = 0 if gpus else (settings.replicas or 1) + (mode == "multi_worker")
    devices.set_threads(threads, concurrent)
    if mode == "horovod":
        return HorovodBackend(device, launch)
    if mode == "mirrored":
        return strategy_backend.mirrored(
            device, None if gpus else devices.split_cpu(settings.replicas or 1)
        )
    if mode == "multi_worker":
        cluster = from_tf_config()
        if cluster is None:
            raise InputError("distributed.mode=multi_worker needs the cluster in TF_CONFIG")
        return strategy_backend.multi_worker(device, cluster)
    return Backend(device)


def _choose(config: Config, launch: Launch) -> str:
    import tensorflow as tf

    if config.distributed.tpu:
        mode, why = "tpu", "distributed.tpu is set"
    elif os.environ.get("TF_CONFIG"):
        mode, why = "multi_worker", "TF_CONFIG is set"
    elif launch.size > 1 or launch.launcher in ("gloo", "elastic horovodrun"):
        mode, why = "horovod", f"{launch.launcher} started {launch.size} processes"
    elif (config.distributed.replicas or len(tf.config.list_physical_devices("GPU"))) > 1:
        mode, why = "mirrored", "there are several replicas or GPUs"
    else:
        mode, why = "single", "there is one process and at most one GPU"
    log.info("distributed.mode=auto chose %s: %s", mode, why)
    return mode
