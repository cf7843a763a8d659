"""Export the step that an accelerator runs: `python -m benchmarks.accelerator.export DATA OUT`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accelerator.exported import CHECKED_STEPS, ExportedStep
from benchmarks.cases import LARGE, in_fresh_process, real_events, simulated_event
from benchmarks.steppers import signature_of
from heptrkx.event.graph import EventGraph
from heptrkx.loading.batch import Layout, assemble
from heptrkx.loading.subgraph import Subgraph
from heptrkx.planning.execution import Execution
from heptrkx.planning.footprint import Footprint
from heptrkx.planning.ladder import Shape
from heptrkx.planning.memory import MemoryPlan
from heptrkx.settings.loading import load_config, with_defaults
from heptrkx.settings.recipe import with_plain_recipe
from heptrkx.specs.engines import ENGINES
from heptrkx.system.tensorflow_setup import import_tensorflow
from heptrkx.tasks.task import make_task

_WHOLE_EVENT = Shape(58_112, 417_664)  # a real event's pixel graph, padded
_BUDGET = 16 << 30  # of a TPU v5e
_LAYOUT = Layout(3, 0, 1)


def export_step(settings: list[str], graph: EventGraph, shape: Shape, data: str) -> ExportedStep:
    """Of the trainer's own two functions, one after the other. Its CPU engine gives the results."""
    import_tensorflow()
    import tensorflow as tf

    from heptrkx.distributed.backend import Backend, Hardware
    from heptrkx.inference.runtime import start_runtime
    from heptrkx.training.gradients import Gradients
    from heptrkx.training.update import Update

    settings = ["train.optimiser=adam", *settings]  # which the peers have
    config = with_plain_recipe(with_defaults(load_config(None, settings)))
    train, runtime = config.train, config.runtime
    footprint = Footprint(config.model, signature_of(config), ENGINES["xla"], on_host=False)
    memory = MemoryPlan(footprint, runtime.memory_budget or _BUDGET, runtime.activations)
    mode, rate = memory.activations(*shape), train.learning_rate or 0

    def started(execution: Execution) -> tuple[Any, Gradients, Update]:
        backend = Backend(Hardware("CPU", ""))
        running = start_runtime(backend, execution, memory, make_task(config), train.seed)
        return running.network, Gradients(running, _LAYOUT), Update(running, train)

    assert graph.labels is not None and train.true_edge_weight
    subgraph = Subgraph(graph, graph.labels, np.where(graph.labels, train.true_edge_weight, 1))
    _, gradients, update = started(Execution(ENGINES["fused"]))
    vectors: list[tf.Tensor] = []
    for number in range(1, CHECKED_STEPS + 1):
        vectors += gradients([assemble([subgraph], _LAYOUT, None)], memory.modes[-1])
        update(vectors[-1:], rate, number)
    steps = {
        "factors": np.stack([update.factors(rate, 1 + at) for at in range(CHECKED_STEPS)]),
        "losses": np.array([vector[-2] / vector[-1] for vector in vectors]),
        "gradient": vectors[0].numpy(),
    }

    network, gradients, update = started(Execution(footprint.engine, runtime.precision, "GPU"))
    gradient_of = gradients.function(mode)

    @tf.function(jit_compile=True, autograph=False)
    def step(batch: Any, factors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        vector = gradient_of(batch)
        return vector, update.function((vector, factors))

    arguments = assemble([subgraph], _LAYOUT, shape), steps["factors"][0]
    concrete = step.get_concrete_function(*arguments)
    names = {variable.ref(): name for name, variable in network.variables.items()}
    by_handle = {variable.handle.ref(): variable for variable in concrete.variables}
    variables = {
        names.get((variable := by_handle[handle.ref()]).ref(), f"optimiser/{at}"): variable.numpy()
        for at, handle in enumerate(concrete.captured_inputs)
    }
    facts = {"model": config.model.name, "data": data, "precision": runtime.precision}
    return ExportedStep(
        step.experimental_get_compiler_ir(*arguments)(stage="stablehlo"),
        facts
        | {"activations": mode, "nodes": graph.n_nodes, "edges": graph.n_edges, "shape": shape}
        | {"planned_bytes": footprint.peak(*shape, mode) - footprint.fixed(mode)}
        | {"learning_rate": rate, "clip_norm": train.clip_norm},
        # XLA takes an empty array for a constant.
        {name: array for name, array in arguments[0]._asdict().items() if array.size},
        variables,
        steps,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the real 1 GeV graphs, with a folder train/")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["interaction", "heptrkx"])
    parser.add_argument("--no-large", action="store_true", help="leave out the whole event")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    events = real_events(given.data / "train")[0]
    middle = events[len(events) // 2]
    cases = {"real graph": (middle, Shape(middle.n_nodes + 1, middle.n_edges))}
    if not given.no_large:
        large = simulated_event(LARGE)
        cases["whole event"] = (
            large,
            _WHOLE_EVENT._replace(nodes=max(_WHOLE_EVENT.nodes, large.n_nodes + 1)),
        )
    for model in given.models:
        for data, (graph, shape) in cases.items():
            settings = [f"model.name={model}", *given.set]
            folder = given.folder / f"{model}-{data.replace(' ', '-')}"
            in_fresh_process(export_step, settings, graph, shape, data).save(folder)
            print(f"wrote {folder}")


if __name__ == "__main__":
    main()
