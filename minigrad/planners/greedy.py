"""No blocks: find the peak, and drop whichever idle value is the cheapest to bring back."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from minigrad.planners.build import prune
from minigrad.planners.grid import grid
from minigrad.planners.limits import ONE_FORWARD, Limits
from minigrad.planners.schedule import Graph, Profile, Schedule, measure

EFFORT = 20_000_000  # schedule positions that one descent may look at: a few seconds' worth
DEEPEST = 48  # steps in one replay

Proposal = tuple[float, int, list[int]]  # work per byte freed; where to replay; which steps


def greedy(graph: Graph, limits: Limits = ONE_FORWARD) -> list[int]:
    """Descend from the plain schedule and from the grid's, and take the better.

    Unlike a plan made of cuts, this one can keep a value, drop it, and keep and drop it again.
    """
    starts = range(len(graph.steps)), grid(graph, limits)
    return limits.best(
        Descent(graph, limits).run(start) for start in limits.progress(starts, "start")
    )


class Descent:
    """Improves a schedule one value at a time, until nothing helps or its effort is spent."""

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self.graph, self.limits, self.effort = graph, limits, EFFORT

    def run(self, start: Schedule) -> Profile:
        best = now = self.measure(start)
        while self.effort > 0:
            goal = 0.97 * now.rise
            while now.rise > goal and not self.limits.fits(now) and (new := self.lower(now)):
                now = new
            now = self.tidy(now)
            if self.limits.rank(now) >= self.limits.rank(best):
                break
            best = now
        return best

    def measure(self, schedule: Schedule | np.ndarray) -> Profile:
        self.effort -= len(schedule) + 1_000  # even a short schedule takes a while
        return measure(self.graph, schedule)

    def lower(self, now: Profile) -> Profile | None:
        """Put in the cheapest replay that helps. Of equals, the one that frees for the longest."""
        self.effort -= 15 * len(now.schedule)  # proposing is a loop in Python, and so slower
        for _, at, replay in sorted(proposals(self.graph, now), key=lambda p: (p[0], -p[1])):
            if self.effort <= 0:
                break
            new = self.measure(np.concatenate((now.schedule[:at], replay, now.schedule[at:])))
            if new.recompute <= self.limits.max_recompute and is_lower(new, now):
                return new
        return None

    def tidy(self, now: Profile) -> Profile:
        """Undo the replays that the peak no longer needs, the dearest first."""
        ceiling = max(now.rise, self.limits.budget or 0)
        replayed = set(now.schedule[now.is_replay].tolist())
        for number in sorted(replayed, key=lambda number: (-self.graph.steps[number].work, number)):
            for run in reversed(range(1, np.count_nonzero(now.schedule == number))):
                if self.effort <= 0:
                    return now
                runs = np.flatnonzero(now.schedule == number)
                if run >= len(runs):  # pruning has taken this one already
                    continue
                new = self.measure(np.delete(now.schedule, runs[run]))
                if (new.is_replay & (new.last_use == np.arange(len(new.schedule)))).any():
                    self.effort -= 5 * len(new.schedule)
                    new = self.measure(prune(self.graph, new.schedule.tolist()))
                if new.rise <= ceiling:
                    now = new
        return now


def is_lower(new: Profile, old: Profile) -> bool:
    """Compare peaks, then second peaks and so on: a plateau must come down a step at a time."""
    difference = np.sort(new.memory)[-len(old.memory) :] - np.sort(old.memory)
    changed = np.flatnonzero(difference)
    return len(changed) > 0 and difference[changed[-1]] < 0


def proposals(graph: Graph, now: Profile) -> Iterator[Proposal]:
    """For each value that is alive but idle at the peak, ways to replay it before its next use."""
    steps, schedule, last_use = graph.steps, now.schedule.tolist(), now.last_use.tolist()
    peak = int(now.memory.argmax())
    runs: dict[int, list[int]] = {}
    next_use: dict[int, int] = {}
    for position, number in enumerate(schedule):
        runs.setdefault(number, []).append(position)
        if position >= peak:
            for value in steps[number].reads:
                next_use.setdefault(value, position)

    def grow(value: int, use: int) -> Iterator[Proposal]:
        """A replay frees nothing if its inputs must stay instead. So replay those too."""
        replay: list[int] = []
        missing = {value}  # needed by the replay, and at present dead by the peak
        work = most = 0
        while len(replay) < DEEPEST and most < steps[value].nbytes:
            latest = max((v for v in missing if steps[v].replayable), default=None)
            if latest is None:
                break
            missing.remove(latest)
            replay.append(latest)
            work += steps[latest].work
            for parent in steps[latest].reads:
                if last_use[runs[parent][bisect_left(runs[parent], use) - 1]] < peak:
                    missing.add(parent)
            freed = steps[value].nbytes - sum(steps[v].nbytes for v in missing)
            if freed > most:
                most = freed
                yield work / freed, use, replay[::-1]

    for made in np.flatnonzero(now.last_use[:peak] > peak).tolist():
        if next_use.get(schedule[made], peak) > peak:
            yield from grow(schedule[made], next_use[schedule[made]])
