"""Following a schedule: its forward part at once, and the rest as backward asks for values."""

from collections.abc import Sequence
from typing import Any

from minigrad.backends import Array, allocation_of, mode
from minigrad.core.replay import MISSING, Dropped, Source, materialise, preserve
from minigrad.core.scope import PLAIN
from minigrad.planners.plan import Plan
from minigrad.remat.recording import Recorder


class Execution:
    """One call of a planned function. Its recipes hold just what the schedule has alive."""

    def __init__(self, plan: Plan, recorder: Recorder, readers: Sequence[Any]) -> None:
        self.graph, self.schedule, self.frees = plan.graph, plan.schedule, plan._frees
        self.recipes, self.writes, self.began = recorder.recipes, recorder.writes, recorder.began
        self.position = 0  # in the schedule
        self.first_runs = 0  # how many steps have been run at least once
        # `readers` has what each derivative saved, in the schedule's order.
        stops = [at for at, step in enumerate(self.schedule) if step >= self.graph.forward]
        self.stops = {reader.place: stop for reader, stop in zip(readers, stops)}
        for reader in readers:
            reader.segment = self

    def forward(self, recorder: Recorder) -> None:
        """Run the forward pass, and give its values to the tensors that the caller holds."""
        recorder.has_run = True
        while self.first_runs < self.graph.forward:
            self.advance()
        for x in recorder.tensors():
            (x._array,) = _values([recorder.source_of(x._array)], "forward")
        for value in set(range(self.graph.forward)).difference(self.graph.outputs):
            PLAIN.record(self.recipes[value].held, "checkpoint")

    def fetch(self, reader: Dropped) -> Sequence[Array]:
        """Run the replays up to `reader`'s derivative, and hand over what it saved."""
        stop = self.stops[reader.place]
        if stop < self.position:  # a second backward: start again, in the same memory
            self.position = 0
            for value in set(range(self.graph.forward)).difference(self.graph.outputs):
                self.recipes[value].held = ()
        while self.position < stop:
            self.advance()
        arrays = _values(reader.sources, "recompute")
        PLAIN.record(arrays, reader.reader)
        self.advance()
        return arrays

    def advance(self) -> None:
        """Move on by one position. A derivative is backward's to run, or to leave out."""
        step, dying = self.schedule[self.position], self.frees[self.position]
        is_first = step == self.first_runs
        if step < self.graph.forward:
            is_done = self.recipes[step].held or (step in self.writes and not is_first)
            if not is_done:
                self._compute(step, is_first, dying)
        for value in dying:
            self.recipes[value].held = ()
        self.first_runs += is_first
        self.position += 1

    def _compute(self, step: int, is_first: bool, dying: list[int]) -> None:
        recipe, spare = self.recipes[step], None
        phase = "forward" if is_first and mode.phase != "backward" else "recompute"
        inputs = _values(recipe.inputs, phase)
        for value in self.graph.steps[step].overwrites:
            if spare is None and value in dying and (held := self.recipes[value].held):
                spare = next(x for x in inputs if allocation_of(x) is allocation_of(held[0]))
                self.recipes[value].held = ()
        if step in self.writes:  # the replays of earlier calls may need the old values
            preserve(inputs[0], before=self.began)
        recipe.held = recipe.compute(inputs, phase, spare)
        if step in self.writes:  # it counts as made when it was recorded, between the same nodes
            allocation_of(inputs[0]).written = recipe.order


def _values(sources: Sequence[Source], phase: str) -> list[Array]:
    """The schedule has them all at hand, unless one is a view."""
    found = [maker.find(place) for maker, place in sources]
    return materialise(sources, phase) if any(x is MISSING for x in found) else found
