"""A whole run of the default model in PyTorch Geometric, which writes a metrics.jsonl like ours.

It has the fastest variant of `make bench`, our first weights, our order of graphs and our schedule.
"""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

import heptrkx
from benchmarks.pyg_model import PygModel, as_data
from heptrkx.event.graph import EventGraph
from heptrkx.models.recorded import architecture_of
from heptrkx.planning import steps
from heptrkx.runs.metrics_log import MetricsLog
from heptrkx.settings.recipe import with_plain_recipe
from heptrkx.settings.sections import Config
from heptrkx.tasks.task import make_task
from heptrkx.training.preparation import prepare
from heptrkx.training.rate import learning_rate
from heptrkx.training.resolving import resolve


def with_all_features(graph: EventGraph, width: int) -> Data:
    data = as_data(graph)
    if width:
        data.edge_attr = torch.cat([data.edge_attr, torch.tensor(graph.edge_features)], dim=1)
    return data


def train(config: Config) -> None:
    selection, _ = prepare(config, make_task(config))
    signature, settings = selection.loading.signature, config.train
    assert isinstance(settings.epochs, int) and settings.clip_norm and config.output.dir
    with closing(selection.data) as data:
        graphs, valid = (
            [with_all_features(dataset.read(at), signature.edge_features) for at in ids]
            for dataset, ids in data.by_key().values()
        )
    rng = np.random.default_rng(settings.seed)
    model = PygModel(architecture_of(config.model, signature).initial_weights(rng), factored=True)
    adam = torch.optim.Adam(model.parameters(), fused=True)
    log, step = MetricsLog(Path(config.output.dir, "metrics.jsonl"), 0, False), 0
    sizes = np.array([len(each.y) for each in graphs])

    def loss_of(graph: Data) -> torch.Tensor:
        logits = model(graph.x, graph.edge_index, graph.edge_attr)
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, graph.y)

    for epoch in range(settings.epochs):
        for (at,) in steps.group(sizes, 1, settings.seed, epoch):
            step += 1
            adam.param_groups[0]["lr"] = learning_rate(settings, step, settings.epochs * len(sizes))
            adam.zero_grad()
            (loss := loss_of(graphs[at])).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
            adam.step()
            log.write(step, {"loss": loss.item()})
        with torch.inference_mode():
            losses = [loss_of(each).item() for each in valid]
        mean = np.average(losses, weights=[len(each.y) for each in valid])
        log.write(step, {"epoch": epoch + 1, "valid": {"loss": float(mean)}})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = ["train.optimiser=adam", *parser.parse_args().set]
    train(with_plain_recipe(resolve(heptrkx.load_config(None, given))))
