"""The passes of `build.method=triplets`. Each has windows and a filter of its own."""

from typing import NamedTuple


class Aim(NamedTuple):
    name: str  # of its filter's folder under stages/
    prompt_only: bool  # whether its windows are fitted only to particles born at the beam
    # The share of true segments that its layer pairs hold. The rare pairs would double the time of
    # a pass with wide windows, for the sake of one particle in several thousand.
    layer_coverage: float = 0.99


PASSES = [
    Aim("filter", prompt_only=True, layer_coverage=0.9993),
    Aim("second_filter", prompt_only=False),
]
