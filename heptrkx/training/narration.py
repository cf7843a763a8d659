"""What the log says as a job starts and as it ends."""

import logging
import shlex
from collections.abc import Mapping
from typing import Any

from heptrkx.distributed.backend import Backend
from heptrkx.inference.runtime import describe_runtime
from heptrkx.planning.plan import Plan
from heptrkx.runs.metrics_log import figures_of
from heptrkx.settings.sections import Config
from heptrkx.system.text import count
from heptrkx.training.callbacks.stopping import REGROUP
from heptrkx.training.state import State

log = logging.getLogger(__name__)


def log_start(config: Config, plan: Plan, backend: Backend, state: State, folder: str) -> None:
    model, schedule = config.model, plan.schedule
    size = f", {model.hidden} wide with {count(model.steps or 0, 'hop')}" if model.built_in else ""
    kind = f"reversible {model.name}" if model.reversible else model.name
    log.info(
        "the model is %s%s, and has %s", kind, size, count(state.update.parameters, "parameter")
    )
    log.info("%s", describe_runtime(plan.execution, backend))
    if not model.built_in and plan.execution.engine.needs_kernel:
        log.info(
            "that engine runs any heptrkx.layers in your module; the rest runs as it is written"
        )
    plan.scale.announce()
    plan.use.announce()
    log.info(
        "a step needs about %.0f MB of a budget of %.0f MB, with activations=%s",
        *(plan.peak / 1e6, plan.memory.budget / 1e6, " or ".join(plan.activations)),
    )
    if (ahead := plan.read_ahead).samples:
        log.info(
            "the store is read in passes that %s share, which takes %.0f MB more, with %.0f MB "
            "for the most used features",
            *(count(ahead.samples, "sample"), ahead.size / 1e6, ahead.cache_bytes / 1e6),
        )
    subgraphs = schedule.subgraphs
    noun = subgraphs.dataset.noun if subgraphs.samples is None else "sample"
    length = f"{count(schedule.total_steps, 'step')} of {count(schedule.graphs_per_step, noun)}"
    length += f" ({count(schedule.epoch_of(schedule.total_steps), 'epoch')})"
    if state.step:
        log.info("resuming at step %d of %s in %s", state.step, length, folder)
    else:
        log.info("training for %s in %s", length, folder)


def log_end(summary: Mapping[str, Any], patience: int | None, folder: str, is_stage: bool) -> None:
    steps = summary["steps"], summary["total_steps"]
    if summary["stopped_by"] == REGROUP:
        return
    if summary["stopped_by"]:
        log.warning(
            "%s stopped the job at step %d of %d, which is saved. Run the same command to resume.",
            *(summary["stopped_by"], *steps),
        )
        return
    if summary["stopped_early"]:
        log.info(
            "train.patience=%d ended the run at step %d of %d; the best weights, "
            "which other commands take, are of step %d",
            *(patience, *steps, summary["best"]["step"]),
        )
    if not is_stage:
        result = _result(summary["best" if summary["stopped_early"] else "valid"])
        log.info("the run has finished after %s. %s", count(steps[0], "step"), result)
        log_next(folder, bool(summary["valid"]))


def log_next(folder: str, has_validation: bool) -> None:
    data = "" if has_validation else " --data DATA"
    log.info("to see its plots, run: heptrkx report %s%s", shlex.quote(folder), data)


def _result(valid: Mapping[str, Any] | None) -> str:
    if not valid:
        return "It had no events to validate on."
    tracks = valid.get("tracks") or {}
    if None not in (tracks.get("efficiency"), tracks.get("fake_rate")):
        found = f"finds {tracks['efficiency']:.1%} of the particles"
        result = f"{found}, and {tracks['fake_rate']:.1%} of its tracks are fake"
    elif valid.get("accuracy") is not None:
        result = f"classifies {valid['accuracy']:.1%} of the nodes rightly"
    elif None not in (valid.get("efficiency"), valid.get("purity")):
        kept = f"keeps {valid['efficiency']:.1%} of the true edges"
        result = f"{kept}, and {valid['purity']:.1%} of those that it keeps are true"
    else:
        result = f"has a {figures_of(valid, ['loss'])}"
    return f"On the validation data the model {result}."
