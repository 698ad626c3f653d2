"""Two fixed rules, applied blindly: they look at neither the steps' sizes nor the limits."""

import math

from minigrad.planners.build import from_cuts, from_sweeps
from minigrad.planners.limits import ONE_FORWARD, Limits
from minigrad.planners.schedule import Graph

# Lesson 5's rule: √n blocks of √n steps each.


def sqrt(graph: Graph, limits: Limits = ONE_FORWARD) -> list[int]:
    """O(√n) memory for at most one extra forward pass, if the steps are all of one size."""
    n = graph.forward
    blocks = round(math.sqrt(n))
    return from_cuts(graph, [i * n // blocks for i in range(1, blocks)])


# Checkpoints inside checkpoints: keep the middle, finish the second half, redo the first.


def log(graph: Graph, limits: Limits = ONE_FORWARD) -> list[int]:
    """O(log n) memory for about ½ log₂ n extra forward passes, whatever the limits."""
    sweeps = {}

    def halve(start: int, stop: int) -> None:
        if stop - start > 1:
            middle = (start + stop) // 2
            halve(middle, stop)
            sweeps[middle] = start
            halve(start, middle)

    halve(0, graph.forward)
    return from_sweeps(graph, sweeps)
