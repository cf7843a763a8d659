import numpy as np

from heptrkx.event.graph import Coordinates, Signature
from heptrkx.loading.batch import Layout, assemble
from heptrkx.loading.subgraph import Subgraph
from heptrkx.models.recorded import architecture_of, record
from heptrkx.settings.loading import load_config, with_defaults
from heptrkx.tasks.task import make_task
from tests.support import random_graph

BARREL = Signature(3, 0, Coordinates(), standard_units=True, turns_edges=True)


def program_of(mode, signature=BARREL, precision="float32", **model):
    """A model's program for one activation mode or for `scoring`, and its weights."""
    config, rng = with_defaults(load_config({"model": model})), np.random.default_rng(0)
    weights = architecture_of(config.model, signature).initial_weights(rng)
    weights = {name: x + rng.normal(0, 0.05, x.shape).astype("f4") for name, x in weights.items()}
    recording, logits = record(config.model, signature, precision, weights, mode != "scoring")
    if mode == "scoring":
        return recording.forward(logits), list(weights.values())
    loss = make_task(config).loss_formula()
    return recording.with_gradient(logits, loss, mode), list(weights.values())


def batch_of(graphs, signature=BARREL):
    rng, layout = np.random.default_rng(0), Layout(*signature[:2], len(graphs))
    each = [
        Subgraph(x, x.labels, rng.uniform(0, 2, x.n_edges), rng.integers(2**32, size=x.n_nodes))
        for x in graphs
    ]
    return assemble(each, layout, None)


def arguments_of(program, nodes, edges):
    """For a LoadedProgram, but for the threads, on a random graph."""
    batch = batch_of([random_graph(nodes, edges)])
    inputs = [getattr(batch, value.name).view(np.float32) for value in program.inputs]
    return inputs, nodes, (batch.receivers, batch.senders), batch.n_node
