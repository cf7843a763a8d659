"""The steps of a forward pass, with its inputs and weights, and the programs made from them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from heptrkx.programs.encoding import Program, encode
from heptrkx.programs.formulas import Column, formula_step
from heptrkx.programs.gradients import Backward
from heptrkx.programs.steps import LINE, Step, Steps, Value, Weight, needed

# A target's loss, and its slope in the logit, from the logit and the label.
LossFormula = Callable[[Any, Any], tuple[Any, Any]]


class Recording:
    def __init__(self, precision: str) -> None:
        self.steps, self.inputs = Steps(), list[Value]()
        self._precision, self._weight_sizes = precision, list[int]()
        self._arranging: list[Step] = []  # the steps up to an arrangement, with which each begins

    def weight(self, shape: Sequence[int]) -> Weight:
        """Declare the next array of weights."""
        self._weight_sizes.append(math.prod(shape))
        return Weight(len(self._weight_sizes) - 1, 0, tuple(shape))

    def input(self, on_edges: bool, width: int, name: str = "") -> Value:
        """Declare the next input. Steps read it once it has been loaded."""
        self.inputs.append(Value(on_edges, width, is_unpadded=True, name=name))
        return self.inputs[-1]

    def load(self, given: Value) -> Value:
        return self.steps.load(given, bool(self._arranging))

    def arrange(self, keys: Value | None, has_angle: bool) -> None:
        """From here on the graph is in the order of native/network/arrange.cc, unseen from outside.

        No value from before may be used again, but an input may be loaded again.
        """
        self._arranging = [
            *self.steps,
            Step("arrange", False, (keys,), (), {"has_angle": has_angle}),
        ]
        self.steps.clear()

    def forward(self, results: Sequence[Value]) -> Program:
        steps, outputs = self._storing(self.steps, results)
        return self._encode(steps, self.inputs, outputs, 0)

    def with_gradient(self, logits: Sequence[Value], loss: LossFormula, mode: str) -> Program:
        """The gradient of the mean of the outputs' losses, then that loss and its weight.

        It has two more inputs, the `labels` and the `weights` of the targets.
        """
        on_edges, forward = logits[0].on_edges, self._needed(logits)
        backward = Backward(forward, mode, (), follows_at_once=True)
        given = [Value(on_edges, 1, True, name) for name in ("labels", "weights")]
        sums = {"target": Weight(len(self._weight_sizes), 0, (2,))}

        def slope_of(value: Value) -> Value:
            logit = Column(backward.now(value))
            label, weight = (Column(backward.steps.load(each, True)) for each in given)
            own, slope = loss(logit, label)
            share = weight / len(logits)
            step = formula_step(
                [[slope * share], [own * share, weight * (value is logits[-1])]], on_edges
            )
            backward.steps += [step, Step("total", on_edges, step.writes[1:], (), sums)]
            return step.writes[0]

        for value in logits:
            backward.seed(value, functools.partial(slope_of, value))
        backward.write()
        size = sum(self._weight_sizes) + 2
        return self._encode(forward + backward.steps, [*self.inputs, *given], [], size)

    def both_passes(
        self, results: Sequence[Value], mode: str, learning: Sequence[Value]
    ) -> tuple[Program, Program]:
        """The first program gives the results, and then whatever it saves for the second.

        The second's inputs are the results' gradients, and then some of the first's inputs and
        outputs. It gives the gradients of the `learning` inputs, and that of the weights.
        """
        forward = self._needed(results)
        backward = Backward(forward, mode, learning, follows_at_once=False)
        upstream = [Value(value.on_edges, value.width, True) for value in results]
        for value, given in zip(results, upstream, strict=True):
            backward.seed(
                value, functools.partial(backward.steps.load, given, bool(self._arranging))
            )
        backward.write()
        steps, gradients = self._storing(backward.steps, list(map(backward.gradient, learning)))
        steps = needed(steps, gradients)
        known = {*upstream, None, *(value for step in steps for value in step.writes)}
        saved = list(dict.fromkeys(x for step in steps for x in step.reads if x not in known))
        forward, outputs = self._storing(forward, results)
        outputs += [value for value in saved if value not in {*self.inputs, *outputs}]
        saved += [value for value in self.inputs if self._arranging and value not in saved]
        return (
            self._encode(forward, self.inputs, outputs, 0),
            self._encode(steps, upstream + saved, gradients, sum(self._weight_sizes)),
        )

    def _needed(self, results: Sequence[Value]) -> list[Step]:
        """With their optional outputs, which a backward pass may want."""
        wanted = {step.writes[0] for step in needed(self.steps, list(results))}
        return [step for step in self.steps if step.writes[0] in wanted]

    def _storing(
        self, steps: list[Step], results: Sequence[Value]
    ) -> tuple[list[Step], list[Value]]:
        """Make each result an output. One that is padded or arranged is copied while in cache."""
        steps, outputs = list(steps), list[Value]()
        for value in results:
            at = next((at for at, step in enumerate(steps, 1) if value in step.writes), 0)
            if value.width % LINE or self._arranging or not at or value in outputs:
                settings = {"spans": [(0, value.width)], "writes_given": True}
                source, value = value, Value(value.on_edges, value.width, is_unpadded=True)
                steps.insert(at, Step("copy", value.on_edges, (source,), (value,), settings))
            outputs.append(value)
        return steps, outputs

    def _encode(
        self, steps: list[Step], inputs: list[Value], outputs: list[Value], gradient_size: int
    ) -> Program:
        steps = self._arranging + steps
        return encode(steps, inputs, outputs, self._weight_sizes, gradient_size, self._precision)
