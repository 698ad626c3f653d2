"""Lesson 5's rule, applied blindly: √n blocks of √n steps each."""

import math

from minigrad.planners.build import from_cuts
from minigrad.planners.limits import ONE_FORWARD, Limits
from minigrad.planners.schedule import Graph


def sqrt(graph: Graph, limits: Limits = ONE_FORWARD) -> list[int]:
    """O(√n) memory for at most one extra forward pass, if the steps are all of one size."""
    n = graph.forward
    blocks = round(math.sqrt(n))
    return from_cuts(graph, [i * n // blocks for i in range(1, blocks)])
