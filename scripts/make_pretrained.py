"""Make a pretrained model again from nothing: simulate, train, and pack the run.

It needs pyacts, about 4 GB of disk, and TrackML's tables of particles (docs/tracks.md).
"""

import argparse
import dataclasses
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from heptrkx.runs.folder import RunFolder
from heptrkx.runs.stages import Stages
from heptrkx.simulation.particles import find_tables
from heptrkx.system.pretrained import FOLDER

CONFIGS = Path(__file__).parent.parent / "configs"
TABLES = 30  # the first so many are trained on, which leaves the rest for benchmarks
# TrackML has been published with a beam spot of 55 mm, and with one of 5.5 mm and fewer hits.
NOISE = 0.06
WIDE = {"vertex_spread": 55, "pileup": 1.2, "noise": NOISE}
NARROW = WIDE | {"vertex_spread": 5.5, "pileup": 1.0}
SAMPLES = {  # how many events of each kind both models train on
    "wide": (44, WIDE),
    "narrow": (12, NARROW),
    "noisy": (4, WIDE | {"pileup": 1.4, "noise": 0.15}),
}
RECIPES = {"trackml-pixel": "full_event.yaml", "trackml-full": "full_detector.yaml"}


def heptrkx(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "heptrkx", *map(str, arguments)], check=True)


def simulate(folder: Path, tables: list[Path], events: int, seed: int, **settings: object) -> None:
    if len(list(folder.glob("*-hits.csv"))) < events:
        given = [f"--set=simulation.{k}={v}" for k, v in settings.items()]
        heptrkx(
            *("simulate", "-o", folder, "--raw", "--generator", "acts", "--overwrite", *given),
            *("--events", events, "--seed", seed, "--particles-from", *tables),
        )


def pack(run: RunFolder, target: Path) -> None:
    """Only what scoring and fine-tuning read, and no path of this machine."""
    copy = RunFolder(target)
    target.mkdir(parents=True)
    saved = run.manifest().to_json()
    saved["config"]["data"] |= {"train": ["simulated events"], "valid": None}
    saved["config"]["output"]["dir"] = None
    (target / "run.json").write_text(json.dumps(saved, indent=1) + "\n")
    (target / "config.yaml").write_text(yaml.safe_dump(saved["config"], sort_keys=False))
    shutil.copy(run.path / "summary.json", target)
    copy.checkpoints.save(dataclasses.replace(run.checkpoints.chosen("latest"), optimiser={}), 1)
    if run.construction.exists():
        shutil.copy(run.construction, target)
        shutil.copy(run.detector, target)
        for stage in Stages(run).fitted().models:
            pack(Stages(run).run(stage.name), Stages(copy).run(stage.name).path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("particles", help="a folder of TrackML's *-particles.csv files")
    parser.add_argument("--work", type=Path, default=Path("runs/pretrained"), help="for the rest")
    parser.add_argument("-o", "--output", type=Path, help="default: within the package")
    arguments, began = parser.parse_args(), time.monotonic()
    work, tables = arguments.work / arguments.model, find_tables(arguments.particles)[:TABLES]
    recipe, output = RECIPES[arguments.model], arguments.output or FOLDER / arguments.model
    if output.exists() and not RunFolder(output).construction.exists():
        parser.error(f"{output} exists, and is not an earlier model")
    folders = [arguments.work / name for name in SAMPLES]
    for seed, (events, settings) in enumerate(SAMPLES.values()):
        simulate(folders[seed], tables, events, seed, **settings, field="solenoid")
    data = json.dumps(list(map(str, folders)))
    heptrkx(
        "train", CONFIGS / recipe, f"--set=data.train={data}", f"--set=output.dir={work / 'run'}"
    )
    run = RunFolder(work / "run")
    if not (run.summary() or {}).get("finished"):
        sys.exit("training was stopped; run this again to go on")
    shutil.rmtree(work / "packed", ignore_errors=True)
    pack(run, work / "packed")
    shutil.rmtree(output, ignore_errors=True)
    shutil.copytree(work / "packed", output)
    size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    minutes = (time.monotonic() - began) / 60
    print(f"wrote {size / 1e6:.2f} MB to {output} in {minutes:.1f} minutes")


if __name__ == "__main__":
    main()
