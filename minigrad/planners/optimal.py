"""A dynamic program over a chain of unequal stages.

It is exact among *nested* plans on a *chain*. In a chain, each step reads the value before it, and
each derivative reads its step's input or its output. In a nested plan, a checkpoint stays until
backward has come down to it. On equal steps no plan does better: that is the binomial optimum.

Any other graph is treated as a chain whose links are all the values that cross a cut. Then, and
where it has to round to `STAGES` and `LEVELS`, the plan is good but need not be the best.
"""

import math
from functools import cache

import numpy as np

from minigrad.planners.build import depths, from_sweeps, last_readers, widths
from minigrad.planners.limits import ONE_FORWARD, Limits
from minigrad.planners.rules import sqrt
from minigrad.planners.schedule import Graph, Profile, measure

STAGES = 128  # the table takes STAGES³ × LEVELS / 6 additions to fill
LEVELS = 500  # amounts of memory that it tells apart


def optimal(graph: Graph, limits: Limits = ONE_FORWARD) -> list[int]:
    """The nested plan that best meets `limits`, with the graph seen as a chain."""
    plain = measure(graph, range(len(graph.steps)))
    if graph.forward == 0 or plain.rise == 0:
        return plain.schedule.tolist()
    enough = measure(graph, sqrt(graph))  # the table need not look at more memory than this
    enough = enough if enough.recompute <= limits.max_recompute else plain
    chain = Chain(graph, plain, min(max(enough.rise, limits.budget or 0), plain.rise))
    cost, choice = solve(chain)
    rooms = np.flatnonzero(np.isfinite(cost))[::-1]

    @cache
    def profile_at(index: int) -> Profile:
        return measure(graph, from_sweeps(graph, sweeps_within(chain, choice, rooms[index])))

    # The table's sizes are rounded, so the last word goes to exact measurements near its answer.
    middle = limits.reached(profile_at, len(rooms))
    nearby = range(max(middle - 8, 0), min(middle + 8, len(rooms)))
    return limits.best([plain, *map(profile_at, nearby)])


class Chain:
    """A graph as `n` stages. Sizes are in units of about `enough / LEVELS` bytes."""

    def __init__(self, graph: Graph, plain: Profile, enough: int) -> None:
        forward, derivatives = graph.steps[: graph.forward], graph.steps[graph.forward :]
        width, stride = widths(graph), math.ceil(len(forward) / STAGES)
        narrowest = [i + width[i : i + stride].argmin() for i in range(1, len(forward), stride)]
        self.starts = starts = np.array([0, *narrowest, len(forward)])
        self.n = n = len(starts)
        depth = np.array(depths(graph), dtype=np.int64)
        stage = np.searchsorted(starts, [*range(len(forward)), *depth], side="right") - 1

        # Each value leaves the chain at the last stage to read it, in either direction.
        nbytes = np.array([step.nbytes for step in forward], np.int64)
        leaves, is_saved = stage[last_readers(graph)], np.zeros(len(forward), dtype=bool)
        for number, step in enumerate(derivatives, len(forward)):
            for value in step.reads:
                leaves[value], is_saved[value] = max(leaves[value], stage[number]), True
        is_saved[list(graph.outputs)] = True
        saved = np.bincount(leaves, nbytes * is_saved, n)
        spans = np.zeros((n + 1, n + 1))
        np.add.at(spans, (stage[: len(forward)] + 1, leaves + 1), nbytes)
        held = np.triu(spans.cumsum(axis=0), 1).cumsum(axis=1)

        # A stage's own peaks are the plain run's, less what the stages before it have saved.
        peaks = np.zeros((2, n))
        own = plain.memory - (saved.cumsum() - saved)[stage]
        np.maximum.at(peaks, ((plain.schedule >= len(forward)).astype(int), stage), own)

        # A sweep up to a stage ends where the next derivative needs it to, beside its gradients.
        upcoming = np.searchsorted(-depth, -starts, side="right")
        self.reach = np.append(np.append(depth, 0)[upcoming], len(forward))
        gradients = np.array([*(step.gradients for step in derivatives), 0], np.int64)[upcoming]
        self.work_before = np.cumsum([0.0, *(step.work for step in forward)])

        unit = math.gcd(*nbytes.tolist(), *plain.memory.tolist(), *gradients.tolist())
        most = enough + int(peaks.max())  # a stage is never split, so leave room for one
        unit *= math.ceil(most / unit / LEVELS)

        def units(sizes: np.ndarray) -> np.ndarray:
            return np.rint(sizes / unit).astype(np.int64)

        self.saved = units(saved)  # [i]: what stage i keeps for its derivatives
        # [i, j]: what a checkpoint at stage i adds while j runs. Rounding must not make it free.
        self.held = np.maximum(units(held), held > 0)
        self.forward_peak, self.backward_peak = units(peaks)
        self.gradients = units(np.append(gradients, 0))  # [i]: alive in a sweep up to stage i
        self.levels = most // unit + 2


def solve(chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    """For each amount of room, the least work replayed; and the table of choices that gets it.

    `cost[i, j, room]` is for a pass that is going from stage `i` up to stage `j`, and must then
    come back down. It either saves what stage `i` needs and carries on, or keeps only a checkpoint
    at `i`, saves nothing until some stage `m`, and comes back for `i` to `m` later.
    """
    n, room = chain.n, np.arange(chain.levels)
    cost = np.full((n + 1, n + 1, chain.levels), np.inf)
    choice = np.zeros(cost.shape, dtype=np.uint8)  # m - i, or 0 to save
    for i in reversed(range(n)):
        cost[i + 1, i + 1] = 0
        left_over = np.maximum(
            room - np.append(chain.saved[i], chain.held[i, i + 1 : n])[:, None], 0
        )
        replay = chain.work_before[np.maximum(chain.reach[i + 1 : n], chain.starts[i])]
        replay -= chain.work_before[chain.starts[i]]
        for j in range(i + 1, n + 1):
            passing = chain.held[i, i:j] + chain.forward_peak[i:j] + chain.gradients[j]
            passing = np.maximum.accumulate(passing * (chain.starts[i:j] < chain.reach[j]))
            needed = np.append(max(passing[0], chain.backward_peak[i]), passing[:-1])
            following = np.append(i + 1, np.arange(i + 1, j))
            options = cost[following[:, None], j, left_over[: j - i]]
            options[1:] += replay[: j - i - 1, None] + cost[i, i + 1 : j]
            options[room < needed[:, None]] = np.inf
            cost[i, j], choice[i, j] = options.min(axis=0), options.argmin(axis=0)
    return cost[0, n], choice


def sweeps_within(chain: Chain, choice: np.ndarray, room: int) -> dict[int, int]:
    """Follow the table's choices for the whole chain, in this much room."""
    sweeps = {}
    pending = [(0, chain.n, room)]
    while pending:
        i, j, room = pending.pop()
        if i == j:
            continue
        m = i + int(choice[i, j, max(room, 0)])
        if m == i:
            pending.append((i + 1, j, room - chain.saved[i]))
        else:
            sweeps[int(chain.starts[m])] = int(chain.starts[i])
            pending += [(m, j, room - chain.held[i, m]), (i, m, room)]
    return sweeps
