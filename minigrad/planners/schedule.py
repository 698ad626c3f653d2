"""The plain data that planners work on: a `Graph` goes in, a `Schedule` comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np


@dataclass(frozen=True)
class Step:
    """One kernel of a training step: a forward op, which makes one value, or a derivative.

    A value has the number of the forward step that makes it. A view is no forward step: whoever
    reads it reads its base. Parameters and inputs are always there, so `reads` leaves them out.
    """

    name: str
    reads: tuple[int, ...] = ()  # the values that must be alive while it runs, each listed once
    nbytes: int = 0  # the size of its value; 0 for a derivative
    scratch: int = 0  # other bytes that it allocates, at most; a derivative's new gradients too
    work: int = 0  # FLOPs + 20 x bytes read and written
    replayable: bool = True  # False for derivatives, outputs and what an in-place update touches
    overwrites: tuple[int, ...] = ()  # values whose bytes it can take, if it is their last reader
    gradients: int = 0  # derivatives: gradient bytes alive before it, and in the replays before it
    origin: int = -1  # derivatives: the forward step that it belongs to
    module: str = ""  # the path of the module that it runs in


@dataclass(frozen=True)
class Graph:
    """A training step as data: `steps[:forward]` is the forward pass, and the rest is backward."""

    steps: tuple[Step, ...]
    forward: int
    outputs: tuple[int, ...] = ()  # values that the caller holds, alive to the end

    def __post_init__(self) -> None:
        # A second copy of a value that stays alive would save nothing, so spare planners the check.
        steps = list(self.steps)
        for value in self.outputs:
            steps[value] = replace(steps[value], replayable=False)
        object.__setattr__(self, "steps", tuple(steps))

    @cached_property
    def _columns(self) -> "_Columns":
        return _Columns(self)


Schedule = Sequence[int]
"""Step numbers in the order to run them: `range(len(graph.steps))` with replays put in."""


@dataclass(frozen=True, eq=False)
class Profile:
    """What a schedule costs. Each array has an entry for each position of the schedule."""

    rise: int  # the most bytes alive at once, above those alive before the step began
    recompute: float  # work replayed / work of the forward pass
    schedule: np.ndarray  # the step that runs here
    is_replay: np.ndarray  # whether it has run before
    memory: np.ndarray  # bytes alive while it runs
    last_use: np.ndarray  # the position after which the value made here is freed


class _Columns:
    """A graph as arrays, made once: a search measures thousands of schedules of one graph."""

    def __init__(self, graph: Graph) -> None:
        rows = [(s.nbytes, s.scratch, s.work, s.gradients, len(s.reads)) for s in graph.steps]
        table = np.array(rows, dtype=np.int64).reshape(-1, 5).T.copy()
        self.nbytes, self.scratch, self.work, self.gradients, self.read_count = table
        self.forward_work = max(int(self.work[: graph.forward].sum()), 1)
        self.is_output = np.isin(np.arange(len(rows)), graph.outputs)
        # All the reads end to end. Within a step, those that it may overwrite come first.
        reads = [
            (value, value in step.overwrites)
            for step in graph.steps
            for value in dict.fromkeys(step.overwrites + step.reads)
            if value in step.reads
        ]
        self.read_value, self.may_overwrite = np.array(reads, dtype=np.int64).reshape(-1, 2).T
        self.read_end = np.cumsum(self.read_count)


def measure(graph: Graph, schedule: Schedule | np.ndarray) -> Profile:
    """Predict a valid schedule's memory and recomputation, without running anything.

    A schedule never says when to free. Each run of a step makes a fresh copy of its value, readers
    take the latest copy, and a copy is freed after its last reader. So putting in a replay is also
    what lets the earlier copy go.

    >>> steps = (Step("a", nbytes=8, work=1), Step("b", nbytes=8, work=1), Step("da", reads=(0,)))
    >>> graph = Graph(steps, forward=2)
    >>> measure(graph, [0, 1, 2]).memory.tolist(), measure(graph, [0, 1, 0, 2]).memory.tolist()
    ([8, 16, 8], [8, 8, 8, 8])
    """
    columns = graph._columns
    steps = np.asarray(schedule, dtype=np.int64)
    n = len(steps)
    positions = np.arange(n)
    next_new = np.maximum.accumulate(np.concatenate(([-1], steps)))[:-1] + 1
    is_replay = steps != next_new

    # For every read: the position that reads, and the latest position to have made the value.
    counts = columns.read_count[steps]
    reader = np.repeat(positions, counts)
    read = np.arange(len(reader)) + (columns.read_end[steps] - np.cumsum(counts))[reader]
    runs = np.sort(steps * n + positions)  # by step, then by position
    maker = runs[np.searchsorted(runs, columns.read_value[read] * n + reader) - 1] % max(n, 1)
    last_use = np.where(columns.is_output[steps], n, positions)
    np.maximum.at(last_use, maker, reader)

    nbytes = columns.nbytes[steps]
    freed_before = np.zeros(n + 2, dtype=np.int64)
    np.add.at(freed_before, last_use + 1, nbytes)
    memory = np.cumsum(nbytes - freed_before[:n])
    memory += columns.scratch[steps] + columns.gradients[next_new]
    reusable = np.flatnonzero(columns.may_overwrite[read] & (last_use[maker] == reader))
    reused = reusable[np.diff(reader[reusable], prepend=-1) > 0]  # the first of each position
    memory[reader[reused]] -= nbytes[maker[reused]]

    recompute = int(columns.work[steps[is_replay]].sum()) / columns.forward_work
    return Profile(int(memory.max(initial=0)), recompute, steps, is_replay, memory, last_use)


def frees(graph: Graph, schedule: Schedule) -> list[list[int]]:
    """For each position of a valid schedule, the values to let go of once it has run."""
    dying: list[list[int]] = [[] for _ in schedule]
    for step, last_use in zip(schedule, measure(graph, schedule).last_use.tolist()):
        if step < graph.forward and last_use < len(dying):
            dying[last_use].append(int(step))
    return dying


def validate(graph: Graph, schedule: Schedule) -> None:
    """Raise `ValueError`, with the reason, unless `schedule` is one that can be run."""

    def named(number: int) -> str:
        return f"step {number} ({graph.steps[number].name})"

    total = len(graph.steps)
    new = 0  # the first step that has not yet run
    for position, number in enumerate(schedule):
        if not isinstance(number, Integral) or not 0 <= number < total:
            reason = f"{number!r} is not a step number, an int from 0 to {total - 1}"
        elif number == new:
            new += 1
            continue
        elif number > new:
            reason = f"{named(number)} comes before {named(new)} has run; first runs go in order"
        elif number >= graph.forward:
            reason = f"{named(number)} is a derivative, and derivatives run only once"
        elif not graph.steps[number].replayable:
            reason = f"{named(number)} is not replayable, so it must appear only once"
        elif new == total:
            reason = f"{named(number)} is replayed after the last step, where nothing can read it"
        else:
            continue
        raise ValueError(f"Invalid schedule: at position {position}, {reason}.")
    if new < total:
        raise ValueError(
            f"Invalid schedule: it ends before {named(new)}. A schedule runs all {total} steps, "
            "derivatives included."
        )
