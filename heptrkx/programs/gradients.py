"""The steps of a backward pass, and which values of the forward pass it keeps for them."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from heptrkx.programs.formulas import Column, exp, formula_step, tanh
from heptrkx.programs.steps import Piece, Step, Steps, Value, Weight
from heptrkx.programs.sweeps import in_sweeps, tables_of


@dataclass
class _Terms:
    """The parts of a value's gradient that have not been added up yet."""

    seeds: list[Callable[[], Value]] = field(default_factory=list)
    plain: list[Value] = field(default_factory=list)
    gathered: list[tuple[Value, Value]] = field(default_factory=list)  # by receiver and by sender
    columns: dict[int, Piece] = field(default_factory=dict)  # of a split value, by first column


class Backward:
    """Writes the backward pass of `forward` into `steps`.

    Args:
        mode: `keep` saves what is dear to compute again. `recompute` saves only what passes from
            one sweep to another. `invert` saves the last state, and undoes each coupling.
        learning: the inputs that have a gradient.
        follows_at_once: whether both passes are one program, so that the last tile of the forward
            pass is still in hand.
    """

    def __init__(
        self, forward: list[Step], mode: str, learning: Collection[Value], follows_at_once: bool
    ) -> None:
        self.steps, self._forward, self._inverts = Steps(), forward, mode == "invert"
        self._terms: defaultdict[Value, _Terms] = defaultdict(_Terms)
        self._writers = {value: step for step in forward for value in step.writes}
        self._learning = set(learning)
        for step in forward:
            has_weights = any(isinstance(each, Weight) for each in step.settings.values())
            is_data = step.kind == "formula" and not step["mix_bound"]
            if has_weights or (not is_data and self._learning.intersection(step.reads)):
                self._learning.update(step.writes)
        sweeps = in_sweeps(forward)
        self._versions = {"keep": _dear, "recompute": _crossing, "invert": _final}[mode](sweeps)
        for step in sweeps[-1] if follows_at_once else ():
            self._versions |= {value: value for value in step.writes}

    def seed(self, value: Value, gradient: Callable[[], Value]) -> None:
        """`gradient` writes its steps when they are first needed, so that it stays in cache."""
        self._terms[value].seeds.append(gradient)

    def write(self) -> None:
        for step in reversed(self._forward):
            if self._learning.intersection(step.writes) and self._terms.keys() & step.writes:
                getattr(self, f"_through_{step.kind}")(step)

    def now(self, value: Any) -> Any:
        """Return a value of the forward pass: as it was saved, or else computed again."""
        if value is None or value not in self._writers:
            return value
        if value not in self._versions:
            step = self._writers[value]
            reads = tuple(map(self.now, step.reads))
            writes = tuple(each and each.another() for each in step.writes)
            self.steps.append(replace(step, reads=reads, writes=writes))
            self._versions = dict(zip(step.writes, writes, strict=True)) | self._versions
        return self._versions[value]

    def gradient(self, value: Value) -> Value:
        """Add up all that has reached the value."""
        return self._so_far(value) or self.steps.join([Piece(None, 0, value.width)], value.on_edges)

    def _so_far(self, value: Value) -> Value | None:
        terms = self._terms.pop(value, _Terms())
        plain, gathered = terms.plain + [seed() for seed in terms.seeds], terms.gathered
        if terms.columns:
            pieces, filled = [], 0
            for first, piece in [*sorted(terms.columns.items()), (value.width, Piece(None, 0, 0))]:
                pieces += [each for each in (Piece(None, 0, first - filled), piece) if each.columns]
                filled = first + piece.columns
            plain.append(self.steps.join(pieces, value.on_edges))
        while gathered or len(plain) > 1:
            reads = *[*plain, None, None][:2], *(gathered.pop() if gathered else (None, None))
            plain[:2] = [self.steps.write("add", reads, value.another())]
        return plain[0] if plain else None

    def _pass_on(self, value: Value | None, gradient: Value) -> None:
        if value and value in self._learning:
            plain = self._terms[value].plain
            if plain:  # at once, or every hop that shares the value would leave a table behind
                gradient = self.steps.write(
                    "add", (plain.pop(), gradient, None, None), value.another()
                )
            plain.append(gradient)

    def _to_bias(self, bias: Weight | None, gradient: Value) -> None:
        if not bias:
            return
        for step in self.steps[-8:]:  # these two can add up their rows on the way
            is_able = step.kind in ("gate", "norm_gradient") and not step["total"]
            if is_able and step.writes[0] is gradient:
                step.settings["total"] = bias
                return
        self.steps.append(Step("total", gradient.on_edges, (gradient,), (), {"target": bias}))

    def _through_product(self, step: Step) -> None:
        (left, addend), d = step.reads, self.gradient(step.writes[0])
        matrix, skips = step["matrix"], {"skips_zeros": step["skips_zeros"]}
        self._to_bias(step["bias"], d)
        self._pass_on(addend, d)
        reads: tuple[Any, ...] = self.now(left), d
        self.steps.append(Step("outer_product", d.on_edges, reads, (), {"target": matrix, **skips}))
        if left in self._learning:
            reads, settings = (d, self._so_far(left)), {"matrix": matrix, "transposed": True}
            d_left = self.steps.write("product", reads, left.another(), **settings, **skips)
            self._pass_on(left, d_left)

    def _through_add(self, step: Step) -> None:
        d = self.gradient(step.writes[0])
        self._to_bias(step["bias"], d)
        sums = self.steps.sum(d) if step.reads[2] else (d, d)
        for value, gradient in zip(step.reads, (d, d, *sums), strict=True):
            self._pass_on(value, gradient)

    def _through_sum(self, step: Step) -> None:
        receivers, senders = map(self.gradient, step.writes)
        self._terms[step.reads[0]].gathered.append((receivers, senders))

    def _through_activate(self, step: Step) -> None:
        (x,), (out, slope, _), is_silu = step.reads, step.writes, step["is_silu"]
        reads = self.gradient(out), self.now(slope if is_silu else out)
        self._pass_on(x, self.steps.write("gate", reads, x.another(), is_slope=is_silu))

    def _through_norm(self, step: Step) -> None:
        (x, base), out = step.reads, step.writes[0]
        d, x_now = self.gradient(out), self.now(x)
        if base and self._inverts:
            reads, writes = (x_now, self.now(out)), (base.another(), None)
            settings = step.settings | {"subtracts": True}
            self.steps.append(Step("norm", step.on_edges, reads, writes, settings))
            self._versions[base] = writes[0]
        self._pass_on(base, d)
        self._pass_on(
            x, self.steps.write("norm_gradient", (x_now, d), x.another(), **step.settings)
        )

    def _through_copy(self, step: Step) -> None:
        d, filled = self.gradient(step.writes[0]), 0
        for source, (first, columns) in zip(step.reads, step["spans"], strict=True):
            piece, filled = Piece(d, filled, columns), filled + columns
            if source not in self._learning:
                continue
            if columns < source.width:
                assert first not in self._terms[source].columns, "a value is split only once"
                self._terms[source].columns[first] = piece
            else:
                whole = d if columns == d.width else self.steps.join([piece], d.on_edges)
                self._pass_on(source, whole)

    def _through_dropout(self, step: Step) -> None:
        (x, keys), d = step.reads, self.gradient(step.writes[0])
        self._pass_on(
            x, self.steps.write("dropout", (d, self.now(keys)), x.another(), **step.settings)
        )

    def _through_formula(self, step: Step) -> None:
        """Only an affine coupling's has a gradient: out = x exp(bound tanh(raw)) + shift."""
        (x, raw, shift), (out,), bound = step.reads, step.writes, step["mix_bound"]

        def elementwise(*terms: Any) -> tuple[Value, ...]:
            self.steps.append(formula_step([[term] for term in terms], x.on_edges, x.width))
            return self.steps[-1].writes

        d = self.gradient(out)
        squashed = tanh(Column(self.now(raw)))
        if self._inverts:
            unshifted = Column(self.now(out)) - Column(self.now(shift))
            (self._versions[x],) = elementwise(unshifted * exp(-bound * squashed))
        d_x = Column(d) * exp(bound * squashed)
        d_raw = d_x * Column(self.now(x)) * bound * (1 - squashed * squashed)
        for value, gradient in zip(step.reads, (*elementwise(d_x, d_raw), d), strict=True):
            self._pass_on(value, gradient)


def _dear(sweeps: list[list[Step]]) -> dict[Value, Value]:
    """All but what is quick to compute again: SiLU, the inputs, and single columns of scores."""
    saved: dict[Value, Value] = {}
    for step in (step for sweep in sweeps for step in sweep):
        if not (step["is_silu"] or step["reads_given"]):
            saved |= {value: value for value in step.writes if value and value.width > 1}
        if step["is_silu"] or step.kind == "norm":
            saved[step.reads[0]] = step.writes[-1]
    return saved


def _crossing(sweeps: list[list[Step]]) -> dict[Value, Value]:
    return {value: value for value in tables_of(sweeps)}


def _final(sweeps: list[list[Step]]) -> dict[Value, Value]:
    """The state after the last couplings, and the few columns that edges derive their inputs from.

    With those at hand the encoder's backward pass joins the first coupling's, and needs no table.
    """
    state: dict[Value, Value] = {}
    for step in (step for sweep in sweeps for step in sweep):
        if step.kind == "formula":
            state |= {value: value for value in step.reads if value and step.reaches_across(value)}
        before = step.reads[1] if step.kind == "norm" else step["mix_bound"] and step.reads[0]
        if before:
            state.pop(before, None)
            state[step.writes[0]] = step.writes[0]
    return state
