"""MegEngine's search: breed the grid's cuts, so that blocks need not all be of one size."""

import random
from dataclasses import dataclass
from functools import cache

from minigrad.planners.build import from_cuts
from minigrad.planners.grid import Cuts, ranked_cuts
from minigrad.planners.limits import LONG, ONE_FORWARD, Limits
from minigrad.planners.schedule import Graph, measure

CHANGES = "move", "merge", "split", "cross"


@dataclass(frozen=True, kw_only=True)
class genetic:  # in lower case, like the other planners
    """A strategy that moves, merges and splits the grid's blocks, and is never worse than it.

    The plan's `history` holds each generation's best plan, starting with the grid's.

    >>> strategy = mg.planners.genetic(generations=5, population=10, seed=1)
    >>> planned = mg.sublinear(lambda x: x.exp().sin().sum(), strategy)
    >>> len(planned.prepare(mg.ones(1024, requires_grad=True)).history)
    6
    """

    generations: int = 20
    population: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in ("generations", 0), ("population", 1):
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise ValueError(f"{name} must be an int of at least {least}, but got {value!r}.")

    def __call__(self, graph: Graph, limits: Limits = ONE_FORWARD) -> list[int]:
        return from_cuts(graph, self.champions(graph, limits)[-1])

    def champions(self, graph: Graph, limits: Limits) -> list[Cuts]:
        """The best cuts of each generation. Parents compete too, so none is worse than the last."""
        rng = random.Random(self.seed)

        @cache
        def rank(cuts: Cuts) -> tuple[float, ...]:
            return limits.rank(measure(graph, from_cuts(graph, cuts)))

        parents = ranked_cuts(graph, limits)[: self.population]
        champions = [parents[0]]
        for _ in limits.progress(range(self.generations), "generation"):
            children = [
                breed(cuts, rng.choice(parents), graph.forward, rng, change)
                for cuts in parents
                # A long graph is slow to measure, so there a parent has only one child.
                for change in (CHANGES if graph.forward <= LONG else [rng.choice(CHANGES)])
            ]
            parents = sorted(dict.fromkeys(parents + children), key=rank)[: self.population]
            champions.append(parents[0])
        return champions


def breed(cuts: Cuts, mate: Cuts, n: int, rng: random.Random, change: str) -> Cuts:
    """A child of `cuts`, for a forward pass of `n` steps."""
    child = list(cuts)
    place = rng.randint(0, n)
    if change == "cross":
        child = [cut for cut in cuts if cut < place] + [cut for cut in mate if cut >= place]
    elif change == "split" or not child:
        child.append(place)
    elif change == "merge":
        child.remove(rng.choice(child))
    else:
        child[rng.randrange(len(child))] += round(rng.gauss(0, 1 + n / len(child) / 4))
    return tuple(sorted({cut for cut in child if 0 < cut < n}))
