"""`heptrkx.batches`: our planner and loader, for a training loop of the user's own."""

import logging
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from heptrkx.errors import InputError
from heptrkx.loading.batch import Batch, Layout, assemble
from heptrkx.loading.loader import TrainingReader, prefetched
from heptrkx.loading.selection import Selection
from heptrkx.planning.footprint import Footprint
from heptrkx.planning.ladder import Shape, fit_ladder, shape_for
from heptrkx.planning.memory import MemoryPlan
from heptrkx.planning.schedule import Schedule
from heptrkx.settings.recipe import filled
from heptrkx.settings.sections import Config
from heptrkx.specs.engines import ENGINES
from heptrkx.system.tensorflow_setup import import_tensorflow
from heptrkx.tasks.task import make_task
from heptrkx.training.preparation import prepare

log = logging.getLogger(__name__)

_STEPS_TO_FIT = 200  # of which the shapes are fitted, the same in every epoch


class GraphBatch(NamedTuple):
    graphs: Any  # a GraphsTuple
    labels: Any  # float32 [T]
    weights: Any  # float32 [T]


def batches(config: Config, epoch: int, rank: int, ranks: int) -> Iterator[GraphBatch]:
    """Bad input is refused now, and not at the first batch."""
    if epoch < 0 or not 0 <= rank < ranks:
        raise InputError(
            f"epoch={epoch}, rank={rank} and ranks={ranks} do not fit: the first two count from 0, "
            "and rank is below ranks"
        )
    selection, _ = prepare(config, make_task(config))
    if set(selection.placements.values()) != {"disk"}:
        log.warning("heptrkx.batches reads from disk, whatever data.store says")
    schedule = _schedule(config, selection, ranks)
    if schedule.graphs_per_step < ranks and not (epoch or rank):
        log.warning(
            "batching.graphs_per_step is %d, so %d of the %d ranks get empty batches",
            *(schedule.graphs_per_step, ranks - schedule.graphs_per_step, ranks),
        )
    engine = ENGINES.get(config.runtime.engine)
    most = 1 if config.batching.mode == "pad" else config.batching.max_shapes
    pads = config.batching.mode == "pad" or (engine and engine.static_shapes)
    return _as_tensors(selection, schedule, _shapes(schedule, most) if pads else [], epoch, rank)


def _schedule(config: Config, selection: Selection, ranks: int) -> Schedule:
    """The user's model has a reach and needs memory that we do not know, so no graph is shared."""
    footprint = Footprint(config.model, selection.loading.signature, ENGINES["tf"])
    memory = MemoryPlan(footprint, np.iinfo(np.int64).max)
    config = filled(config, {"batching.graphs_per_step": ranks, "train.epochs": 1})
    batching = config.batching.model_copy(update={"mode": "bucket", "share_graphs": False})
    sharing = selection.sharing(batching, ranks, memory)
    return Schedule(selection.subgraphs, batching, config.train, sharing, ranks, memory)


def _shapes(schedule: Schedule, most: int) -> list[Shape]:
    table, sizes = schedule.subgraphs, []
    for step in range(max(_STEPS_TO_FIT, schedule.steps_per_epoch)):
        for share in schedule.shares(step, range(schedule.replicas)):
            rows = [each.row for batch in share for each in batch]
            sizes.append((table.n_nodes[rows].sum(), table.n_edges[rows].sum()))
    n_nodes, n_edges = np.transpose(sizes)
    return fit_ladder(n_nodes, n_edges, most)


def _as_tensors(
    selection: Selection, schedule: Schedule, shapes: list[Shape], epoch: int, rank: int
) -> Iterator[GraphBatch]:
    import_tensorflow()
    import tensorflow as tf

    from heptrkx.models.user_module import graphs_tuple

    arrays = prefetched(_arrays(selection, schedule, shapes, epoch, rank))
    with closing(selection.data), closing(arrays):
        for batch in (tf.nest.map_structure(tf.constant, each) for each in arrays):
            yield GraphBatch(graphs_tuple(batch, bool(shapes)), batch.labels, batch.weights)


def _arrays(
    selection: Selection, schedule: Schedule, shapes: list[Shape], epoch: int, rank: int
) -> Iterator[Batch]:
    signature, steps = selection.loading.signature, schedule.steps_per_epoch
    read = TrainingReader(selection.loading, selection.augmentation, schedule)
    for step in range(epoch * steps, (epoch + 1) * steps):
        (share,) = schedule.shares(step, range(rank, rank + 1))
        subgraphs = [read(each, step) for batch in share for each in batch]
        count, shape = len(subgraphs), None
        if shapes:
            count = max(count, -(-schedule.graphs_per_step // schedule.replicas))
            nodes = sum(each.graph.n_nodes for each in subgraphs)
            shape = shape_for(shapes, nodes, sum(each.graph.n_edges for each in subgraphs))
        yield assemble(subgraphs, Layout(*signature[:2], count, signature.node_outputs > 0), shape)
