"""The two training scripts: `heptrkx train` with a fixed backend and the original's flags."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

import heptrkx
from heptrkx.cli.commands import COMMANDS
from heptrkx.cli.flags import flag, overrides, switch
from heptrkx.cli.running import add_command, execute
from heptrkx.settings.original import model_settings
from heptrkx.system.launch import detect
from heptrkx.system.tpus import usable_tpu

log = logging.getLogger(__name__)

_FLAGS: dict[str, tuple[str, Any]] = {
    "--train-files": ("data.train", str),
    "--eval-files": ("data.valid", str),
    "--job-dir": ("output.dir", str),
    "--num-iters": ("model.steps", int),
    "--learning-rate": ("train.learning_rate", float),
    "--num-epochs": ("train.epochs", int),
    "--model-name": ("model.name", str),
    "--real-edge-weight": ("train.true_edge_weight", float),
    "--fake-edge-weight": ("train.fake_edge_weight", float),
    "--tpu": ("distributed.tpu", str),
    "--zone": ("distributed.zone", str),
}
_NO_EFFECT = {
    "--num-eta-bins": "it chose a padded size, and shapes are now fitted to the data",
    "--num-phi-bins": "it chose a padded size, and shapes are now fitted to the data",
    "--eval-batch-size": "validation scores graphs one by one, with the same result",
    "--tpu-cores": "a TPU reports its own cores",
}
_PADDED = {"batching.mode": "pad", "runtime.engine": "xla"}
_TPU_CORES = 8


def hvd_distributed(argv: Sequence[str] | None = None) -> int:
    example = "horovodrun -np 8 python scripts/hvd_distributed.py configs/gnn.yaml"
    return _main(argv, "Train with Horovod.", example, {"distributed.mode": "horovod"})


def train_nx_graph_tpu(argv: Sequence[str] | None = None) -> int:
    about = "Train on one padded shape: on a TPU that is named or here, else on the local devices."
    example = "python scripts/train_nx_graph_tpu.py configs/gnn.yaml --tpu local"
    return _main(argv, about, example, {"distributed.mode": "mirrored", **_PADDED})


def _main(argv: Sequence[str] | None, about: str, example: str, fixed: dict[str, Any]) -> int:
    train, parser = COMMANDS[0], argparse.ArgumentParser()
    flags = [
        flag(name, "X", f"sets {key}", dest=key, type=kind, nargs="+" if "files" in name else None)
        for name, (key, kind) in _FLAGS.items()
    ]
    flags += [flag("--train-batch-size", "N", "graphs a rank and step", type=int)]
    flags += [switch("-d --distributed", "the launcher decides this")]
    flags += [flag(x, "N", "accepted, without effect", dest=x, type=int) for x in _NO_EFFECT]
    command = train._replace(about=about, example=example, flags=[*train.flags, *flags])
    add_command(parser, command, lambda arguments: _run(arguments, fixed))
    return execute(parser.parse_args(argv))


def _run(arguments: argparse.Namespace, fixed: dict[str, Any]) -> dict[str, Any]:
    given = vars(arguments)
    flags = {key: given[key] for key, _ in _FLAGS.values() if given[key] is not None}
    if "model.name" in flags:
        flags |= model_settings(flags["model.name"])
    chosen = flags | overrides(arguments)
    config = heptrkx.load_config(arguments.config, chosen)
    on_tpu = bool(config.distributed.tpu) or config.runtime.device == "tpu"
    if fixed["distributed.mode"] == "mirrored" and config.runtime.device == "auto":
        on_tpu = on_tpu or usable_tpu()
    if arguments.train_batch_size is not None:
        replicas = (given["--tpu-cores"] or _TPU_CORES) if on_tpu else detect().size
        chosen.setdefault("batching.graphs_per_step", arguments.train_batch_size * replicas)
    for name, reason in _NO_EFFECT.items():
        if given[name] is not None and not (name == "--tpu-cores" and on_tpu):
            log.info("%s has no effect: %s", name, reason)
    backend = {"distributed.mode": "tpu", **_PADDED} if on_tpu else fixed
    return heptrkx.train(config, backend | chosen)
