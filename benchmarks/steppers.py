"""One training step (forward, backward and Adam) of each thing that is compared."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from benchmarks.weights import unfactored
from heptrkx.event.graph import Coordinates, EventGraph, Signature
from heptrkx.loading.batch import Layout, assemble_for_replicas
from heptrkx.loading.subgraph import Subgraph
from heptrkx.models.recorded import architecture_of
from heptrkx.planning.ladder import Shape
from heptrkx.planning.plan import settle
from heptrkx.settings.sections import Config
from heptrkx.system.launch import Launch
from heptrkx.system.tensorflow_setup import import_tensorflow
from heptrkx.tasks.task import make_task

_MATMUL_SIZE = 2048
MATMUL_FLOP = 2 * _MATMUL_SIZE**3


class Stepper(NamedTuple):
    """`prepare` turns an event into the framework's own input, outside the timing."""

    prepare: Callable[[EventGraph], Any]
    step: Callable[[Any], float]  # returns the loss
    logits: Callable[[Any], np.ndarray] | None = None


def signature_of(config: Config) -> Signature:
    """The original's baselines take edges as they come, so our `heptrkx` model does too."""
    default = config.model.name == "interaction"
    return Signature(3, 0, Coordinates(), standard_units=default, turns_edges=default)


def first_weights(config: Config) -> dict[str, np.ndarray]:
    """Those that our trainer starts from, so that every case's first loss is the same."""
    rng = np.random.default_rng(config.train.seed)
    weights = architecture_of(config.model, signature_of(config)).initial_weights(rng)
    return unfactored(weights) if config.model.name == "heptrkx" else weights


def ours(config: Config, ladder: list[Shape]) -> Stepper:
    import_tensorflow()
    from heptrkx.distributed.connect import connect
    from heptrkx.inference.runtime import start_runtime, survey
    from heptrkx.training.exchange import Status, exchange
    from heptrkx.training.gradients import Gradients
    from heptrkx.training.update import Update

    backend = connect(config.distributed, config.runtime, Launch())
    signature = signature_of(config)
    machines = survey(config.model, config.runtime, signature, backend)
    execution, memory = settle(config, signature, {}, machines, 0)
    runtime = start_runtime(backend, execution, memory, make_task(config), config.train.seed)
    layout, shapes = Layout(3, 0, 1), ladder if execution.engine.static_shapes else []
    gradients = Gradients(runtime, layout)
    update, taken = Update(runtime, config.train), [0]

    def prepare(graph: EventGraph) -> Any:
        assert graph.labels is not None and config.train.true_edge_weight
        weights = np.where(graph.labels, config.train.true_edge_weight, 1)
        subgraph = Subgraph(graph, graph.labels, weights)
        batches, shape = assemble_for_replicas([[subgraph]], layout, shapes)
        return batches, memory.activations(*shape)

    def step(prepared: Any) -> float:
        totals, _ = exchange(backend, gradients(*prepared), Status(False, False, False, 0, 0))
        taken[0] += 1
        return float(update(totals, config.train.learning_rate or 0, taken[0]).numpy()[0])

    def logits(prepared: Any) -> np.ndarray:
        return runtime.network(prepared[0][0], "keep", training=False)[-1].numpy()

    return Stepper(prepare, step, logits if execution.engine.name == "fused" else None)


def stock(config: Config) -> Stepper:
    """As graph_nets' own demos train: one tf.function over graphs of any size, with no padding."""
    import sonnet as snt
    import tensorflow as tf
    from graph_nets import utils_tf

    from benchmarks.stock_model import StockModel, graphs_tuple

    assert config.model.hidden and config.model.steps
    model = StockModel(config.model.hidden, config.model.steps)
    example = graphs_tuple(EventGraph(np.zeros((2, 3)), np.array([0]), np.array([1])))
    model(example)
    for name, value in first_weights(config).items():
        model.named_variables()[name].assign(value)
    adam = snt.optimizers.Adam(config.train.learning_rate)

    @tf.function(input_signature=[utils_tf.specs_from_graphs_tuple(example), tf.TensorSpec([None])])
    def step(graph: Any, labels: Any) -> Any:
        weights = 1 + labels
        with tf.GradientTape() as tape:
            losses = [tf.nn.sigmoid_cross_entropy_with_logits(labels, z) for z in model(graph)]
            loss = tf.reduce_sum(tf.add_n(losses) * weights) / tf.reduce_sum(weights) / len(losses)
        adam.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return Stepper(
        lambda graph: (graphs_tuple(graph), tf.cast(graph.labels, tf.float32)),
        lambda prepared: float(step(*prepared)),
    )


def pytorch(config: Config, weights: dict[str, np.ndarray], variant: Collection[str]) -> Stepper:
    import torch

    from benchmarks.torch_model import TorchModel

    assert config.model.steps
    model = TorchModel(weights, config.model.steps, checkpointed="checkpointed" in variant)
    forward = torch.compile(model, dynamic=True) if "compiled" in variant else model
    adam = torch.optim.Adam(model.parameters(), config.train.learning_rate or 0)

    def prepare(graph: EventGraph) -> Any:
        ends = (torch.tensor(end).long() for end in (graph.senders, graph.receivers))
        return torch.tensor(graph.nodes), *ends, torch.tensor(graph.labels).float()

    def step(prepared: Any) -> float:
        *inputs, labels = prepared
        logits, edge_weights = forward(*inputs), 1 + labels
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, labels.expand_as(logits), edge_weights / edge_weights.mean()
        )
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.item()

    return Stepper(prepare, step)


def pyg(config: Config, weights: dict[str, np.ndarray], variant: Collection[str]) -> Stepper:
    from benchmarks.pyg_model import PygModel, as_data, training_step

    model, train = PygModel(weights, factored="factored" in variant), config.train
    step, logits = training_step(
        model, "compiled" in variant, train.learning_rate or 0, train.clip_norm or 0
    )
    return Stepper(as_data, lambda x: step(x).item(), lambda x: logits(x).detach().numpy())


def matmul() -> Stepper:
    """A large float32 product in NumPy's BLAS, which is taken as the machine's peak."""
    matrix, product = np.ones((2, _MATMUL_SIZE, _MATMUL_SIZE), np.float32)
    return Stepper(lambda _: None, lambda _: float(np.matmul(matrix, matrix, product)[0, 0]))
