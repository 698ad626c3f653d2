"""Following a schedule during PyTorch's own backward pass."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from minigrad.errors import GraphError
from minigrad.planners.plan import Plan
from minigrad.pytorch import private, refusals, tape
from minigrad.pytorch.calls import Given, Source, Storage, View, copy_of
from minigrad.pytorch.recording import Recording, kept_by
from minigrad.pytorch.rehearsal import Rehearsal


class Execution:
    """One call of a planned function. It holds just the values that the schedule has alive."""

    def __init__(self, recording: Recording) -> None:
        self.calls, self.held = recording.calls, recording.held
        self.rehearsal: Rehearsal | None = None
        self.schedule: Sequence[int] = ()
        self.results: list[Storage] = []  # of the op just replayed, while more of them are wanted
        self.lock = threading.RLock()  # backward has a thread for each device

    def start(self, plan: Plan, nodes: Sequence[Any]) -> None:
        """Have backward run the plan's replays before each node, and its frees after."""
        self.steps, self.forward = plan.graph.steps, plan.graph.forward
        self.schedule, self.frees = plan.schedule, plan._frees
        self.position = self.forward
        self.needed = {value for step in self.steps[self.forward :] for value in step.reads}
        for value in reversed(range(self.forward)):
            if value in self.needed:
                self.needed.update(self.steps[value].reads)
        if set(self.held) != kept_by(plan):  # the plan is new, so the forward pass kept nothing
            self.rewind()
        stops = [at for at, step in enumerate(self.schedule) if step >= self.forward]
        for node, stop in zip(nodes, stops):
            follows_a_replay = stop > self.forward > self.schedule[stop - 1]
            if follows_a_replay or self.steps[self.schedule[stop]].reads:
                node.register_prehook(partial(_go_to, weakref.ref(self), stop))
                node.register_hook(partial(_go_to, weakref.ref(self), stop + 1))

    def unpack(self, view: View) -> torch.Tensor:
        """Give autograd a tensor that it stored."""
        if self.rehearsal:
            return self.rehearsal.unpack(view)
        if not self.schedule:
            raise refusals.backward_inside()
        if isinstance(view.source, Given):
            return view.on(view.source.storage())
        with self.lock:
            if view.source in self.held:
                return view.on(self.held[view.source])
            # A node outside the plan wants it: one behind a tensor that was not returned.
            self.rewind()
            for value in range(view.source + 1):
                self.compute(value)
                storage = self.held.get(value)
                self.free(value)
            self.rewind()
            return view.on(storage)  # type: ignore[arg-type]

    def rewind(self) -> None:
        self.position, self.results = 0, []
        self.held.clear()

    def go_to(self, stop: int) -> None:
        """Run the schedule up to a position. A derivative is backward's to run, or to leave out."""
        with self.lock:
            if stop < self.position:  # a second backward: start again, in the same memory
                self.rewind()
            try:
                while self.position < stop:
                    if self.schedule[self.position] in self.needed:
                        self.compute(self.position)
                    self.free(self.position)
                    self.position += 1
            except BaseException:  # the op may have half changed a value
                self.rewind()
                raise

    def free(self, position: int) -> None:
        for value in self.frees[position]:
            self.held.pop(value, None)
        step, *following = self.schedule[position : position + 2]
        if not following or self.calls.get(following[0]) is not self.calls.get(step):
            self.results = []

    def compute(self, position: int) -> None:
        """Make a value again. An op with several results runs once for those wanted in a row."""
        step = self.schedule[position]
        if step not in self.calls:
            return
        call = self.calls[step]
        self.results = self.results or self.replay(step, dying=self.frees[position])
        self.held[step] = self.results[call.steps[step]]
        if self.held[step].nbytes() != self.steps[step].nbytes:
            raise GraphError(
                f"Replaying {call.op} gave a result of another size, so some op does not repeat "
                "exactly. Try `torch.use_deterministic_algorithms(True)`."
            )

    def replay(self, step: int, dying: Sequence[int]) -> list[Storage]:
        """An op that works in place gets a copy to write on, unless the old value dies here."""
        call = self.calls[step]
        storages: dict[Source, Storage] = {
            source: source.storage() if isinstance(source, Given) else self.held[source]
            for source in call.sources
        }
        with _replaying(self.steps[step].module):
            for view in call.written:
                if view.source not in dying:
                    storages[view.source] = copy_of(storages[view.source], view.device)
            return call.run(storages)


def _go_to(reference: weakref.ref, stop: int, *gradients: Any) -> None:
    """A node's hook. It is weak, so that a loss kept after backward does not keep its batch."""
    if execution := reference():
        execution.go_to(stop)


@contextmanager
def _replaying(module: str) -> Iterator[None]:
    """The ops were recorded after autocast had acted, so it must not act again."""
    tape.replaying.append(module)
    try:
        with private.without_autocast():
            yield
    finally:
        tape.replaying.pop()
