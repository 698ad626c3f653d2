"""One seeded trial of an answer: its random inputs, what the answer did, and what was wrong."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg


class Wrong(Exception):
    """What is wrong with an answer, in words for the student."""


class Unexplained(Wrong):
    """A wrong result that no known mistake gives."""


class Ambiguous(Unexplained):
    """A wrong result that several mistakes give in this case. A later case may tell them apart."""


class Event(NamedTuple):
    """One thing that an answer did, such as "backward" or "checkpoint"."""

    what: str
    detail: Any = None


@dataclass
class Case:
    """What a check gets beside the answer. `mg.manual_seed` has been set from the same seed."""

    rng: np.random.Generator
    index: int  # 0 for a part's first case, 1 for its second...
    tapes: dict[str, Any] = field(default_factory=dict)  # drawn side by side under the verdict
    events: list[Event] = field(default_factory=list)
    answer_is_running: bool = False

    def integer(self, low: int, high: int) -> int:
        """A Python integer from `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def normal(self, *shape: int) -> mg.Tensor:
        """A float32 tensor of standard normal values."""
        return mg.tensor(self.rng.standard_normal(shape, dtype=np.float32))

    def note(self, what: str, detail: Any = None) -> None:
        """Record an event, if it is the answer's doing and not the check's own."""
        if self.answer_is_running:
            self.events.append(Event(what, detail))


def details(events: list[Event], what: str) -> list[Any]:
    """The detail of each event of one kind, in order. The list is empty if there was none."""
    return [event.detail for event in events if event.what == what]
