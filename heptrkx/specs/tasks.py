"""The values of `model.task`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskSpec:
    implementation: str  # a subclass of tasks.task.Task, as `package.module:Class`
    on_nodes: bool  # whether the targets are nodes, and not edges
    makes_tracks: bool = False
    outputs: tuple[str, ...] = ("score",)  # the arrays that `predict` writes for each graph


TASKS = {
    "edge": TaskSpec(
        "heptrkx.tasks.edges:EdgeTask",
        on_nodes=False,
        makes_tracks=True,
        outputs=("score", "track_id"),
    ),
    "node": TaskSpec("heptrkx.tasks.nodes:NodeTask", on_nodes=True, outputs=("score", "label")),
    "triplet": TaskSpec("heptrkx.tasks.triplets:TripletTask", on_nodes=True),
}
