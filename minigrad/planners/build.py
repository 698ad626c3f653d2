"""Ways to write a schedule down, so that a planner has only to make the choices."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate

import numpy as np

from minigrad.planners.schedule import Graph, Schedule


def from_kept(graph: Graph, kept: Iterable[int]) -> list[int]:
    """Keep these values from the forward pass. Replay any other once, when backward needs it."""
    steps = graph.steps
    there = set(kept)
    schedule = list(range(graph.forward))
    for derivative in range(graph.forward, len(steps)):
        replays, wanted = [], list(steps[derivative].reads)
        while wanted:
            value = wanted.pop()
            if value not in there and steps[value].replayable:
                there.add(value)
                replays.append(value)
                wanted += steps[value].reads
        schedule += sorted(replays)
        schedule.append(derivative)
    return schedule


def from_cuts(graph: Graph, cuts: Iterable[int]) -> list[int]:
    """Cut the forward pass into blocks, each of `cuts` being the first step of one.

    Only values that a later block reads are kept, so a skip connection needs no special care. The
    last block runs plain, because backward begins there.
    """
    starts = sorted(cuts)
    if starts and not 0 <= starts[0] <= starts[-1] <= graph.forward:
        raise ValueError(f"Cuts are step numbers from 0 to {graph.forward}, but got {starts}.")
    block = np.searchsorted(starts, np.arange(graph.forward), side="right")
    kept = (block[last_readers(graph)] > block) | (block == len(starts))
    return from_kept(graph, np.flatnonzero(kept).tolist())


def from_sweeps(graph: Graph, sweeps: Mapping[int, int]) -> list[int]:
    """As backward comes down past each `stop`, run the steps from `sweeps[stop]` up to it again.

    Sweeps may nest, so a step can be replayed many times. The checkpoints need not be named: they
    are whatever a later sweep starts from.
    """
    schedule = list(range(graph.forward))
    stops = sorted(sweeps)
    for derivative, depth in enumerate(depths(graph), graph.forward):
        while stops and depth < stops[-1]:
            stop = stops.pop()
            schedule += [i for i in range(sweeps[stop], stop) if graph.steps[i].replayable]
        schedule.append(derivative)
    return prune(graph, schedule)


def prune(graph: Graph, schedule: Schedule) -> list[int]:
    """Remove the replays whose values nobody reads."""
    first = bisect_left(range(len(schedule)), True, key=lambda at: schedule[at] != at)
    rest = schedule[first:]  # from the first replay on
    newest = list(accumulate(rest, max, initial=first - 1))
    wanted: set[int] = set()
    kept = []
    for number, before in zip(rest[::-1], newest[-2::-1]):
        if number > before or number in wanted:
            wanted.discard(number)
            wanted.update(graph.steps[number].reads)
            kept.append(number)
    return [*range(first), *kept[::-1]]


def last_readers(graph: Graph) -> np.ndarray:
    """For each value, the last forward step to read it, or its own number if none does."""
    last = np.arange(graph.forward)
    readers = np.repeat(last, graph._columns.read_count[: graph.forward])
    np.maximum.at(last, graph._columns.read_value[: len(readers)], readers)
    return last


def depths(graph: Graph) -> list[int]:
    """For each derivative, how many forward steps it and those after it still depend on."""
    needs = [max(step.reads, default=-1) + 1 for step in graph.steps[graph.forward :]]
    return list(accumulate(reversed(needs), max))[::-1]


def widths(graph: Graph) -> np.ndarray:
    """For each forward step, the bytes that a cut just before it would have to keep."""
    nbytes = [step.nbytes for step in graph.steps[: graph.forward]]
    change = np.array([0, *nbytes], dtype=np.int64)
    np.subtract.at(change, last_readers(graph) + 1, nbytes)
    return np.cumsum(change)[:-1]
