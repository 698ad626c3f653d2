"""The search of Chen, Xu, Zhang and Guestrin (2016): blocks of equal bytes, not of equal length."""

from functools import cache

import numpy as np

from minigrad.planners.build import from_cuts, widths
from minigrad.planners.limits import ONE_FORWARD, Limits
from minigrad.planners.schedule import Graph, Profile, measure

Cuts = tuple[int, ...]


def grid(graph: Graph, limits: Limits = ONE_FORWARD) -> list[int]:
    """Cut whenever a block's bytes reach a threshold, and try a range of thresholds."""
    return from_cuts(graph, ranked_cuts(graph, limits)[0])


def ranked_cuts(graph: Graph, limits: Limits) -> list[Cuts]:
    """Every set of cuts that the search tries, the best first."""
    ranks: dict[Cuts, tuple[float, ...]] = {}
    width = widths(graph)

    @cache
    def profile(cuts: Cuts) -> Profile:
        result = measure(graph, from_cuts(graph, cuts))
        ranks[cuts] = limits.rank(result)
        return result

    def attempt(threshold: float) -> tuple[float, ...]:
        cuts = cut_at(graph, threshold, width)
        # Leaving out the later cuts lengthens the last block, which is not replayed.
        count = limits.reached(lambda count: profile(cuts[:count]), len(cuts) + 1)
        return min(ranks[cuts[:k]] for k in (max(count - 1, 0), count))

    plain = profile(()).rise
    coarse = min((plain / 2**k for k in range(graph.forward.bit_length() + 1)), key=attempt)
    for factor in np.geomspace(0.5, 2, 25):
        attempt(coarse * factor)
    return sorted(ranks, key=ranks.__getitem__)


def cut_at(graph: Graph, threshold: float, width: np.ndarray) -> Cuts:
    """End each block at its narrowest place between half of `threshold` bytes and all of it."""
    total = np.cumsum([0, *(step.nbytes for step in graph.steps[: graph.forward])], dtype=np.int64)
    cuts = [0]
    while total[-1] - total[cuts[-1]] > threshold:
        low, high = np.searchsorted(total, total[cuts[-1]] + np.array([threshold / 2, threshold]))
        low = max(low, cuts[-1] + 1)
        places = range(low, min(max(high, low) + 1, graph.forward))
        if not places:
            break
        cuts.append(min(reversed(places), key=width.__getitem__))
    return tuple(cuts[1:])
