"""Checkpoints inside checkpoints: keep the middle, finish the second half, redo the first."""

from minigrad.planners.build import from_sweeps
from minigrad.planners.limits import ONE_FORWARD, Limits
from minigrad.planners.schedule import Graph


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
