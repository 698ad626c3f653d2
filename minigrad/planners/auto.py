"""The default: let the other planners compete, and polish what each finds."""

from minigrad.planners.genetic import genetic
from minigrad.planners.greedy import Descent
from minigrad.planners.grid import grid
from minigrad.planners.limits import LONG, ONE_FORWARD, Limits
from minigrad.planners.optimal import optimal
from minigrad.planners.rules import log
from minigrad.planners.schedule import Graph, measure


def auto(graph: Graph, limits: Limits = ONE_FORWARD) -> list[int]:
    """The best that about ten seconds' worth of search finds.

    A greedy descent stops at the first plan that it cannot improve, so it is given several starts.
    Effort is counted in steps and never by a clock: the same graph always gets the same plan.
    """
    plain = list(range(len(graph.steps)))
    if limits.fits(measure(graph, plain)):
        return plain
    blocks = genetic() if graph.forward <= LONG else grid  # on long graphs, breeding is too slow
    found = [measure(graph, log(graph))]
    for planner in limits.progress([None, optimal, blocks], "start"):
        found.append(Descent(graph, limits).run(planner(graph, limits) if planner else plain))
    return limits.best(found)
