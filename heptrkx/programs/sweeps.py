"""Grouping steps into sweeps over the nodes or the edges, and giving each value its memory."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from heptrkx.programs.steps import LINE, Step, Value

# The operands that each kind of step has finished with by the time that it writes the same place.
_OVERWRITABLE = {
    "product": slice(1, 2),
    "add": slice(2),
    "dropout": slice(1),
    "copy": slice(0),
    **dict.fromkeys(("activate", "gate", "norm", "norm_gradient", "formula"), slice(None)),
}


class Slot(NamedTuple):
    place: str  # one of `heptrkx_place`
    on_edges: bool
    stride: int


def in_sweeps(steps: Sequence[Step]) -> list[list[Step]]:
    """Each step joins the last sweep over its kind of rows, if what it reads is ready by then."""
    # The parts of one layer's sum stay together, or each would need a table.
    continued = {x.reads[1]: x for x in steps if x.kind == "product" and not x["transposed"]}

    def reads_of(step: Step) -> tuple[Value, ...]:
        following = step.writes and continued.get(step.writes[0])
        return step.reads + (reads_of(following) if following else ())

    sweeps: list[list[Step]] = []
    ready: dict[Value, int] = {}  # the first sweep that may read each
    latest = {False: -1, True: -1}
    for step in steps:
        if latest[step.on_edges] < max(
            (ready.get(value, 0) for value in reads_of(step)), default=0
        ):
            latest[step.on_edges] = len(sweeps)
            sweeps.append([])
        sweeps[at := latest[step.on_edges]].append(step)
        ready |= {value: at + step.reaches_across(value) for value in step.writes if value}
        if step.kind == "arrange":
            latest = {False: -1, True: -1}
    return sweeps


def tables_of(sweeps: Sequence[Sequence[Step]]) -> set[Value]:
    """The values that need all of their rows in memory at once. The others need only a tile."""
    first: dict[Value, int] = {}
    return {
        value
        for at, sweep in enumerate(sweeps)
        for step in sweep
        for value in step.operands()
        if first.setdefault(value, at) != at or step.reaches_across(value)
    }


def assign_slots(
    sweeps: Sequence[Sequence[Step]], inputs: Sequence[Value], outputs: Sequence[Value]
) -> tuple[list[Slot], dict[Value, int]]:
    """A value takes the slot that was freed last, which is the likeliest to be in cache."""
    slots = [Slot("input", value.on_edges, value.stride) for value in inputs]
    slots += [Slot("output", value.on_edges, value.stride) for value in outputs]
    slot_of = {value: at for at, value in enumerate([*inputs, *outputs])}
    tables, free = tables_of(sweeps), defaultdict[Slot, list[int]](list)
    last_user = {
        value: sweep[-1] if step.reaches_across(value) else step
        for sweep in sweeps
        for step in sweep
        for value in step.operands()
    }
    ending = defaultdict[Step, list[Value]](list)
    for value, step in last_user.items():
        ending[step] += [value] * (value not in slot_of)

    def take(value: Value | None) -> None:
        if value is None or value in slot_of:
            return
        # A spare line keeps a tile's wide rows off each other's cache sets.
        tile = Slot("tile", False, value.stride + LINE * (value.width > 2 * LINE))
        slot = Slot("table", value.on_edges, value.stride) if value in tables else tile
        slot_of[value] = free[slot].pop() if free[slot] else len(slots)
        slots.extend([slot] * (slot_of[value] == len(slots)))

    def release(values: Sequence[Value]) -> None:
        for value in values:
            free[slots[slot_of[value]]].append(slot_of[value])

    for sweep in sweeps:
        for step in sweep:  # sums, and copies that pass the cache, share with nothing in the sweep
            for value in step.writes if step.kind == "sum" else _copies(step):
                take(value)
        for step in sweep:
            overwritable = step.reads[_OVERWRITABLE.get(step.kind, slice(0))]
            early = [
                value
                for value in ending[step]
                if 0 < overwritable.count(value) == step.reads.count(value)
                and not step.reaches_across(value)
            ]
            release(early)
            for value in step.writes:
                take(value)
            release([value for value in ending[step] if value not in early])
    return slots, slot_of


def _copies(step: Step) -> tuple[Value, ...]:
    return step.writes[-1:] if step.kind in ("activate", "norm") else ()
