"""The two training scripts: `heptrkx train` with a fixed backend and the original's flags."""

import argparse
import logging
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import heptrkx
from heptrkx.cli import options, train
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
    command = SimpleNamespace(
        __doc__=about,
        EXAMPLE=example,
        configure=_configure,
        run=lambda arguments: _run(arguments, fixed),
        show=train.show,
    )
    parser = argparse.ArgumentParser()
    add_command(parser, command)
    return execute(parser.parse_args(argv))


def _configure(parser: argparse.ArgumentParser) -> None:
    train.configure(parser)
    group = parser.add_argument_group("the original trainer's flags")
    for flag, (key, kind) in _FLAGS.items():
        several = "+" if key.startswith("data.") else None
        group.add_argument(
            flag, dest=key, type=kind, nargs=several, metavar="X", help=f"sets {key}"
        )
    group.add_argument("--train-batch-size", type=int, metavar="N", help="graphs a rank and step")
    group.add_argument("-d", "--distributed", action="store_true", help="the launcher decides this")
    for flag in _NO_EFFECT:
        group.add_argument(flag, dest=flag, type=int, metavar="N", help="accepted, without effect")


def _run(arguments: argparse.Namespace, fixed: dict[str, Any]) -> dict[str, Any]:
    given = vars(arguments)
    flags = {key: given[key] for key, _ in _FLAGS.values() if given[key] is not None}
    if "model.name" in flags:
        flags |= model_settings(flags["model.name"])
    chosen = flags | options.overrides(arguments)
    config = heptrkx.load_config(arguments.config, chosen)
    on_tpu = bool(config.distributed.tpu) or config.runtime.device == "tpu"
    if fixed["distributed.mode"] == "mirrored" and config.runtime.device == "auto":
        on_tpu = on_tpu or usable_tpu()
    if arguments.train_batch_size is not None:
        replicas = (given["--tpu-cores"] or _TPU_CORES) if on_tpu else detect().size
        chosen.setdefault("batching.graphs_per_step", arguments.train_batch_size * replicas)
    for flag, reason in _NO_EFFECT.items():
        if given[flag] is not None and not (flag == "--tpu-cores" and on_tpu):
            log.info("%s has no effect: %s", flag, reason)
    backend = {"distributed.mode": "tpu", **_PADDED} if on_tpu else fixed
    return heptrkx.train(config, backend | chosen)
