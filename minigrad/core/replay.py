"""Recomputation. A value remembers its recipe, and then its bytes are optional.

What is replayed is the recorded ops, never the Python function that made them. So a variable
that was rebound since, a dropout mask and BatchNorm's running statistics cannot go wrong.
"""

import math
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from minigrad.backends import Array, Device, allocation_of, mode
from minigrad.core.backward import Fit
from minigrad.core.graph import check_unchanged, clock
from minigrad.core.op import Op
from minigrad.core.run import run
from minigrad.core.scope import PLAIN, Scope
from minigrad.core.tensor import Tensor

Source = tuple[Any, int]  # a Given or a Recipe, and which of its results is meant
MISSING = object()


class Given:
    """A value from outside, which has no recipe here and so has to be kept."""

    def __init__(self, kept: Iterable[Array]) -> None:
        self.kept, self.order = kept, next(clock)

    def find(self, place: int) -> Array:
        self.kept = list(self.kept)  # if an outer scope had dropped it, it is now back for good
        return self.kept[place]


def watched(array: Array, kept: Iterable[Array]) -> Source:
    """A `Given` for an array that a replay may read, noted so that `preserve` can find it."""
    given = Given(kept)
    if not isinstance(kept, Dropped) and (allocation := allocation_of(array)):
        allocation.givens = givens = allocation.givens or set()
        givens.add(weakref.ref(given, givens.discard))
    return given, 0


def preserve(array: Array, before: float = math.inf) -> None:
    """Called before a write: a replay that will need the old values gets a copy of them."""
    allocation = allocation_of(array)
    for reference in list(allocation.givens or ()):
        if (given := reference()) and given.order < before:
            (old,) = given.kept
            copy = Fit((), old.shape, old.dtype)
            given.kept = PLAIN.record(
                run(copy.forward, [old], allocation.device, "forward"), "checkpoint"
            )
            allocation.givens.discard(reference)


class Recipe:
    """How to make a value again: an op and its inputs. It sees the bytes but does not hold them."""

    def __init__(self, op: Op, inputs: Sequence[Source], device: Device, is_view: bool) -> None:
        self.op, self.inputs, self.device, self.is_view = op, inputs, device, is_view
        self.order, self.module = next(clock), mode.module
        self.results: list[weakref.ref[Array]] = []

    def find(self, place: int) -> Array:
        """A result, if somebody still holds it and nobody has changed it. Else MISSING."""
        array = self.results[place]()
        return MISSING if array is None or allocation_of(array).written > self.order else array

    def compute(self, inputs: Sequence[Array], phase: str, spare: Array = None) -> list[Array]:
        if not self.is_view:  # a view reads no bytes, so needs no check
            check_unchanged(inputs, self.order, self.op.name)
        outer, mode.module = mode.module, self.module
        try:
            results = run(self.op.forward, inputs, self.device, phase, spare)
        finally:
            mode.module = outer
        self.results = list(map(weakref.ref, results))
        return results


def materialise(targets: Sequence[Source], phase: str = "recompute") -> list[Array]:
    """The values of `targets`. Each missing ancestor runs once, and goes after its last use."""
    values: dict[Source, Array] = {}
    missing: set[Recipe] = set()
    stack, uses = list(targets), Counter(targets)
    while stack:
        maker, place = source = stack.pop()
        if (found := maker.find(place)) is not MISSING:
            values[source] = found
        elif maker not in missing:
            missing.add(maker)
            stack += maker.inputs
            uses.update(maker.inputs)
    for recipe in sorted(missing, key=lambda recipe: recipe.order):
        results = enumerate(recipe.compute([values[source] for source in recipe.inputs], phase))
        values.update({(recipe, place): array for place, array in results if uses[recipe, place]})
        for source in recipe.inputs:
            uses[source] -= 1
            if not uses[source]:
                del values[source]
    return [values[target] for target in targets]


class Dropped:
    """Stands in for the arrays that a derivative will read. Iterating brings them back."""

    def __init__(self, sources: list[Source], reader: str, segment: Any) -> None:
        self.sources, self.reader, self.segment = sources, reader, segment
        self.arrays: Sequence[Array] = ()  # they wait here if they were replayed early
        self.place = len(segment.readers)
        segment.readers.append(weakref.ref(self))

    def __iter__(self) -> Iterator[Array]:
        arrays, self.arrays = self.arrays or self.segment.fetch(self), ()
        return iter(arrays)


class Segment(Scope):
    """The scope inside a checkpoint: it saves recipes, and holds only what came from outside."""

    def __init__(self, outer: Scope) -> None:
        self.outer = outer
        self.readers: list[weakref.ref[Dropped]] = []
        # By an array's id: the array, weakly; its source; and the time at which that was true.
        # It is emptied when forward ends.
        self.sources: dict[int, tuple[Any, Source, int]] = {}

    def source_of(self, array: Array) -> Source:
        if (allocation := allocation_of(array)) is None:  # a number
            return Given([array]), 0
        seen, source, time = self.sources.get(id(array), (None, (None, 0), 0))
        if not seen or seen() is not array or allocation.written > time:  # no recipe explains it
            # If the outer scope is a checkpoint too, it will drop this value in its turn.
            source = watched(array, self.outer.record([array], "checkpoint"))
            self.sources[id(array)] = weakref.ref(array), source, next(clock)
        return source

    def run(self, op: Op, arrays: Sequence[Array], device: Device) -> tuple[Tensor, list[Array]]:
        y, results = self.outer.run(op, arrays, device)
        if mode.grad_enabled:
            is_view = allocation_of(results[0]) in map(allocation_of, arrays)
            recipe = Recipe(op, list(map(self.source_of, arrays)), device, is_view)
            recipe.results = list(map(weakref.ref, results))
            for place, seen in enumerate(recipe.results):
                self.sources[id(seen())] = seen, (recipe, place), recipe.order
        return y, results

    def record(self, arrays: Sequence[Array], reader: str) -> Iterable[Array]:
        return Dropped(list(map(self.source_of, arrays)), reader, self)

    def fetch(self, reader: Dropped) -> Sequence[Array]:
        """Bring back what `reader` saved, and with it what the derivatives after it will read.

        One replay serves them all. Serving each alone would run their common ancestors again
        and again.
        """
        if all(maker.find(place) is not MISSING for maker, place in reader.sources):
            return materialise(reader.sources)
        alive = (ref() for ref in self.readers[: reader.place + 1])
        waiting = [other for other in alive if other and not other.arrays]
        arrays = iter(materialise([source for other in waiting for source in other.sources]))
        for other in waiting:
            other.arrays = [next(arrays) for _ in other.sources]
            PLAIN.record(other.arrays, other.reader)
        return reader.arrays
