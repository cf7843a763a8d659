"""What every `build.method` is, once it has been fitted."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.ingest import Report
from heptrkx.graph import EventGraph
from heptrkx.settings.sections import BuildSettings

Events = Callable[[], Iterable[RawEvent]]  # gives the same labelled events at each call
Weights = Mapping[str, np.ndarray]


class Construction(Protocol):
    @property
    def settings(self) -> BuildSettings: ...

    @property
    def reads_cells(self) -> bool: ...

    def identity(self) -> Any:
        """All that its graphs depend on beside the hits, as JSON can hold it."""

    def graphs(self, event: RawEvent, report: Report) -> Iterator[EventGraph]:
        """The event's graph or sectors, labelled if it has truth. The report is for `notes`,
        and its `messages` are for the user."""

    def notes(self, reports: list[Report]) -> Report:
        """For a store: the `build` settings that repeat it, and `construction`'s figures."""


class Stage(NamedTuple):
    """A small model that is trained, by the one loop, before the network."""

    name: str  # of its folder
    model: str
    hidden: int | None
    steps: int  # at most
    starts_from: str | None = None  # an earlier stage's name


class StagedConstruction(Construction, Protocol):
    """One that is fitted in stages. It is a frozen dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    # The `build` settings that a fine-tuned run must share with its source.
    INHERITED: ClassVar[tuple[str, ...]]
    # The stages see events until they have this many hits, which bounds their time.
    FITTING_HITS: ClassVar[int]

    @classmethod
    def begun(cls, events: Events, settings: BuildSettings) -> Self:
        """With all that can be fitted before anything is trained."""

    @classmethod
    def from_json(cls, saved: dict[str, Any], settings: BuildSettings) -> Self: ...

    def to_json(self) -> dict[str, Any]:
        """All but the settings and the weights."""

    @property
    def stages(self) -> list[Stage]: ...

    @property
    def weights(self) -> Sequence[Weights]:
        """Of the stages that have been trained so far."""

    @property
    def has_cuts(self) -> bool:
        """Whether it has all the cuts that follow those stages."""

    def with_cuts(self, fitting: Events, held_out: Events) -> Self: ...

    def for_training(self, threads: int) -> Self:
        """As it makes the examples and the graphs that are trained on."""

    def without_next_stage(self) -> Self | None:
        """Without the first stage that has no weights yet, or None if it needs that stage."""

    def inherited(self, events: Events, settings: BuildSettings) -> Self:
        """To be fine-tuned on these, with all that its weights rely on, but without them."""

    def examples(self, event: RawEvent) -> Iterator[EventGraph]:
        """For the first stage that has no weights yet."""


def identity_of(construction: StagedConstruction) -> Any:
    arrays = (each[name] for each in construction.weights for name in sorted(each))
    weights = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    return [construction.settings.model_dump(), construction.to_json(), weights]
