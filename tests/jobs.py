"""Trains every job of a folder's jobs.json in turn, so that one launch serves many assertions."""

import json
import sys
from functools import partial
from pathlib import Path

import heptrkx
from heptrkx.system.launch import detect
from heptrkx.system.tensorflow_setup import prepare_tensorflow
from tests.support import train_with_gradients

prepare_tensorflow()
folder, rank, results = Path(sys.argv[1]), detect().rank, {}
for name, settings in json.loads((folder / "jobs.json").read_text()).items():
    on_second_rank = settings.pop("rank 1", {})
    train = (
        train_with_gradients if settings.pop("gradients", False) else partial(heptrkx.train, None)
    )
    try:
        results[name] = train(settings | (on_second_rank if rank else {}))
    except (heptrkx.InputError, heptrkx.TrainingError) as error:
        results[name] = {"error": str(error)}
(folder / f"rank{rank}.json").write_text(json.dumps(results))
