"""Play all the ranks of an answer that calls `all_reduce`, in one process."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from minigrad.course.checking.case import Wrong
from minigrad.course.checking.values import as_numbers, numbers
from minigrad.course.checking.words import times


class _Waiting(BaseException):
    """A rank has come to an all-reduce whose sum is not known yet."""


def on_rank_0(answer: Any, ranks: Sequence[Any], most: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """What `answer(*ranks[0], all_reduce)` returns, and the sums that it got: `most` are allowed.

    All the ranks are run again from the start for each all-reduce in turn.
    """

    def run(arguments: Any) -> tuple[bool, Any]:
        known = iter(sums)

        def all_reduce(value: Any) -> Any:
            for total in known:
                return total.copy()
            raise _Waiting(numbers(value))

        try:
            return False, answer(*deepcopy(arguments), all_reduce)
        except _Waiting as waiting:
            return True, waiting.args[0]

    sums: list[np.ndarray] = []
    while len(sums) <= most:
        waiting, values = zip(*map(run, ranks))
        if not any(waiting):
            return as_numbers("the result", values[0]), sums
        if not all(waiting):
            raise Wrong(
                "one rank returned while the others wait in `all_reduce`: a deadlock. Every rank "
                "must make every call, even with nothing to add."
            )
        if len(shapes := {value.shape for value in values}) > 1:
            raise Wrong(
                f"the ranks handed `all_reduce` different shapes, {sorted(shapes)}. One with "
                "nothing to add sends zeros of the same shape as the others."
            )
        sums.append(np.sum(values, axis=0))
    raise Wrong(f"it calls `all_reduce` more than {times(most)}. Keep the sum that it returns.")
