"""What the searches share: what makes one schedule better than another."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from minigrad.planners.schedule import Profile

LONG = 2_000  # forward steps, above which a search is slow


def _silently(rounds: Sequence[Any], unit: str) -> Iterable[Any]:
    """The rounds of a search, with no report."""
    return rounds


@dataclass(frozen=True)
class Limits:
    """The goal of a search: the least recomputation within `budget` bytes or, with no budget, the
    least memory within `max_recompute` forward passes.

    A search takes its rounds through `progress(rounds, unit)`, so that its caller can count them.
    """

    budget: int | None = None
    max_recompute: float = math.inf
    progress: Callable[[Sequence[Any], str], Iterable[Any]] = field(
        default=_silently, compare=False, repr=False
    )

    def fits(self, profile: Profile) -> bool:
        """Whether there is a budget, and `profile` is within it."""
        return self.budget is not None and profile.rise <= self.budget

    def rank(self, profile: Profile) -> tuple[float, ...]:
        """A sort key: the best first. Schedules that miss a limit come last, the nearest first."""
        excess = max(profile.recompute - self.max_recompute, 0)
        if self.fits(profile):
            return excess, 0, profile.recompute, profile.rise
        return excess, 1, profile.rise, profile.recompute

    def best(self, profiles: Iterable[Profile]) -> list[int]:
        """The schedule of the best of `profiles`."""
        return min(profiles, key=self.rank).schedule.tolist()

    def reached(self, profile_at: Callable[[int], Profile], count: int) -> int:
        """The first of `count` ever thriftier schedules to meet the budget or pass the cap."""

        def far_enough(index: int) -> bool:
            profile = profile_at(index)
            return self.fits(profile) or profile.recompute > self.max_recompute

        return bisect_left(range(count), True, key=far_enough)


ONE_FORWARD = Limits(max_recompute=1)
"""The searching planners' goal when none is given."""
