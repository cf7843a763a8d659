"""A sampled epoch of each convolution, ours and PyTorch Geometric's in turns on the same cores."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import power_law, turns
from benchmarks.publish import machine, publish, table
from heptrkx.training.timing import PHASES

MODELS, VARIANTS, ROUNDS = ("gcn", "sage", "gat"), ("trimmed", "by hand"), 2
_BATCHES = power_law.SEEDS // power_law.BATCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pyg-python", default=sys.executable, help="one with PyG and pyg-lib")
    python, rows = parser.parse_args().pyg_python, []
    with tempfile.TemporaryDirectory() as folder:
        store, arrays = power_law.write(Path(folder))
        command = [python, str(Path(__file__).with_name("pyg_epochs.py")), str(arrays)]
        with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as peer:

            def answer() -> float | str:
                assert peer.stdout
                return json.loads(peer.stdout.readline() or sys.exit("PyG has failed"))

            name = answer()
            for model in MODELS:
                ours, theirs = [], np.zeros((len(VARIANTS), ROUNDS))
                for workers in range(ROUNDS):
                    ours.append(_our_epoch(store, model))
                    for at, variant in enumerate(VARIANTS):
                        print(json.dumps([model, variant, workers]), file=peer.stdin)
                        theirs[at, workers] = answer()
                own, best = np.mean(ours), theirs.min(axis=1)
                print(model, ours, theirs.tolist(), file=sys.stderr)
                cells = (cell for each in best for cell in (f"{each:.1f}", f"{each / own:.1f}"))
                rows.append([f"`{model}`", f"{own:.2f}", *cells])
    header = ["Model", "Ours, s", "PyG with `trim_to_layer`, s", "Ours is faster by"]
    publish(
        "scale.md",
        "convolutions",
        table([*header, "PyG trimmed by hand, s", "Ours is faster by"], rows),
        f"The graph has {power_law.ABOUT}. The peer is {name}. {machine('tensorflow')}",
    )


def _our_epoch(store: Path, model: str) -> float:
    """Seconds, from all but the first step of a job."""
    steps = 3 * _BATCHES + 1
    settings = [f"data.train={store}", "data.store=memory", "model.task=node"]
    settings += [f"model.name={model}", "model.hidden=256", "model.steps=3"]
    settings += [f"sampling.fanout={power_law.FANOUT}", f"sampling.batch_size={power_law.BATCH}"]
    settings += [f"train.max_steps={steps}", "train.validate_epochs=99"]
    seconds = turns.train([], settings)["time"]
    return sum(seconds[phase] for phase in PHASES) / (steps - 1) * _BATCHES


if __name__ == "__main__":
    main()
