"""Planners: pure functions `(graph, limits)` that return a `Schedule`, and tools to write one.

>>> def every_tenth(graph):
...     return from_cuts(graph, range(10, graph.forward, 10))

is a whole planner, ready for `mg.sublinear(loss_fn, strategy=every_tenth)`. One that has no
use for the limits may leave that argument out.
"""

from minigrad.planners.auto import auto
from minigrad.planners.build import from_cuts, from_kept, from_sweeps
from minigrad.planners.genetic import genetic
from minigrad.planners.greedy import greedy
from minigrad.planners.grid import grid
from minigrad.planners.limits import Limits
from minigrad.planners.optimal import optimal
from minigrad.planners.rules import log, sqrt
from minigrad.planners.schedule import Graph, Profile, Schedule, Step, measure

__all__ = [
    "Graph",
    "Limits",
    "Profile",
    "Schedule",
    "Step",
    "auto",
    "from_cuts",
    "from_kept",
    "from_sweeps",
    "genetic",
    "greedy",
    "grid",
    "log",
    "measure",
    "optimal",
    "sqrt",
]
