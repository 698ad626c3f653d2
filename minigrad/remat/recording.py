"""Recording: call a function on placeholders, which have shapes and no bytes, and note every op."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from minigrad.backends import Array, Device, devices, mode
from minigrad.backends.ledger import Allocation, allocation_of
from minigrad.backends.meta import MetaBackend
from minigrad.backends.probe import Cost, probe
from minigrad.core import Op, Tensor, replay
from minigrad.core.backward import Seed
from minigrad.core.graph import Node, ancestry, clock
from minigrad.core.journal import Journal, note_tensor, open_journals
from minigrad.errors import GraphError
from minigrad.ops.host import Handover
from minigrad.ops.random import get_rng_state, set_rng_state
from minigrad.planners.schedule import Step

TINY = 64  # a result this many times smaller than what it reads is never worth replaying
NOWHERE = Device("meta", MetaBackend())  # placeholders are on its ledger, which nobody watches


class PlannedRecipe(replay.Recipe):
    """Its results are there just while the plan holds them."""

    held: Sequence[Array] = ()

    def find(self, place: int) -> Array:
        return self.held[place] if self.held else replay.MISSING


class Recorder(replay.Segment):
    """The scope inside `sublinear`. It runs no kernel: each op leaves a recipe and its cost."""

    def __init__(self, in_place: bool) -> None:
        super().__init__(mode.scope)
        self.in_place, self.journal = in_place, Journal()
        self.has_run = False  # whether a plan has begun to run its steps
        self.began, self.rng_state = next(clock), get_rng_state()
        # For each step: its recipe, its inputs, and all else that its `Step` depends on.
        self.recipes: list[PlannedRecipe] = []
        self.inputs: list[Sequence[Array]] = []
        self.rows: list[tuple[str, bool, str, tuple[Any, ...], Cost]] = []
        self.values: dict[int, Any] = {}  # by a placeholder's id, the step that makes its bytes
        self.origin: int | None = None  # that of the latest result
        self.saves: list[tuple[int, Sequence[Array]]] = []  # each derivative's origin and arrays
        self.writes: set[int] = set()  # the steps that change something in place
        self.read_by: dict[Allocation, list[int]] = defaultdict(list)
        self.pinned: set[int] = set()  # values that cannot be replayed

    @contextmanager
    def recording(self) -> Iterator[None]:
        try:
            open_journals.append(self.journal)
            with mode.using(scope=self, grad_enabled=True):
                yield
        finally:
            open_journals.remove(self.journal)

    def source_of(self, array: Array) -> replay.Source:
        return (
            self.sources[id(array)][1]
            if id(array) in self.sources
            else replay.watched(array, [array])
        )

    def run(self, op: Op, arrays: Sequence[Array], device: Device) -> tuple[Tensor, list[Array]]:
        if isinstance(op, Seed):
            raise GraphError("Call backward on the result of `sublinear`, not inside it.")
        cost = probe(op.forward, arrays, device.xp)
        results = cost.placeholders(arrays)
        is_view = cost.results[0][1] is not None and not cost.nbytes
        recipe = PlannedRecipe(op, list(map(self.source_of, arrays)), device, is_view)
        for place, array in enumerate(results):
            self.sources[id(array)] = array, (recipe, place), recipe.order
            if array.base is None:
                NOWHERE.ledger.add(array, NOWHERE, "activation", op.name, "forward")
                self.journal.unwritten.add(allocation_of(array))
                self.values[id(array)] = len(self.rows)
            else:
                self.values[id(array)] = self.values.get(id(array.base))
        if isinstance(op, Handover):
            self.pinned.add(len(self.rows))
        if not is_view:  # a view is no step: it is made again whenever it is read
            for array in arrays:
                self.read_by[allocation_of(array)].append(len(self.rows))
            self._add_step(recipe, arrays, cost)
        self.origin = self.values[id(results[0])]
        note_tensor(y := Tensor(results[0], device))
        return y, results

    def write(self, op: Op, arrays: Sequence[Array], device: Device) -> None:
        target = allocation_of(arrays[0])
        self.pinned.update(self.read_by.pop(target, ()), self.reads(arrays[:1]))
        self.journal.unwritten.add(target)
        self.writes.add(len(self.rows))
        # A write is never replayed, so what it reads need not be watched.
        sources = [
            self.source_of(a) if id(a) in self.sources else (replay.Given([a]), 0) for a in arrays
        ]
        recipe = PlannedRecipe(op, sources, device, is_view=False)
        self._add_step(recipe, arrays, probe(op.forward, arrays, device.xp))

    def record(self, arrays: Sequence[Array], reader: str) -> Iterable[Array]:
        origin = -1 if self.origin is None else self.origin  # `apply` has just called `run`
        self.saves.append((origin, arrays))
        return replay.Dropped(list(map(self.source_of, arrays)), reader, self)

    def values_of(self, arrays: Iterable[Array]) -> tuple[Any, ...]:
        """The value that each array is, or views. None for what came from outside."""
        return tuple(map(self.values.get, map(id, arrays)))

    def reads(self, arrays: Iterable[Array]) -> tuple[int, ...]:
        """The values among these arrays, each once."""
        return tuple(value for value in dict.fromkeys(self.values_of(arrays)) if value is not None)

    def _add_step(self, recipe: PlannedRecipe, arrays: Sequence[Array], cost: Cost) -> None:
        self.rows.append(
            (recipe.op.name, recipe.op.in_place, recipe.module, self.values_of(arrays), cost)
        )
        self.recipes.append(recipe)
        self.inputs.append(arrays)

    def steps(self) -> list[Step]:
        """The forward pass, for the planner."""
        steps: list[Step] = []
        for number, (name, in_place, module, values, cost) in enumerate(self.rows):
            reads, arrays = self.reads(self.inputs[number]), self.inputs[number]
            is_tiny = reads and TINY * cost.nbytes <= sum(steps[value].nbytes for value in reads)
            replayable = not is_tiny and number not in self.writes
            # An op's result could replace its first input, or either of two.
            spares = tuple(
                value
                for value, array in zip(values, arrays if len(arrays) <= 2 else arrays[:1])
                if self.in_place and in_place and value is not None and values.count(value) == 1
                if array.nbytes == steps[value].nbytes and array.flags.c_contiguous
                if cost.could_go_in(array)
            )
            sizes = cost.nbytes, cost.scratch, cost.work
            steps.append(Step(name, reads, *sizes, replayable, spares, module=module))
        return steps

    def tensors(self) -> list[Tensor]:
        """The tensors with a placeholder that somebody still holds."""
        alive = (ref() for ref in self.journal.tensors)
        return [x for x in alive if x is not None and id(x._array) in self.sources]

    def nodes(self) -> list[Node]:
        """The recorded nodes that backward could still reach, youngest first."""
        return [node for node in ancestry((x._node for x in self.tensors()), self.began) if node.op]

    def saved_by(self, node: Any) -> tuple[int, Sequence[Array]]:
        """A node's step, and the arrays that it saved."""
        return self.saves[node.saved.place]

    def outputs(self) -> tuple[int, ...]:
        """The values to keep to the end: those pinned, and those that somebody still holds."""
        return tuple(sorted({*self.reads(x._array for x in self.tensors()), *self.pinned}))

    def undo(self) -> None:
        """Leave things as if the function had never been called."""
        set_rng_state(self.rng_state)
        self.journal.undo()
        if not self.has_run:
            with suppress(Exception):  # the error that brought us here matters more
                self._settle([x for x in self.tensors() if not x.requires_grad])
        for x in self.tensors():  # any other that was put away somewhere will never have a value
            x._device = devices.device("meta")

    def _settle(self, tensors: list[Tensor]) -> None:
        """Compute the constants that the function has put away, such as a cached mask."""
        learned = {origin for origin, _ in self.saves}
        for number, arrays in enumerate(self.inputs):
            if learned.intersection(self.reads(arrays)):
                learned.update([number, *self.reads(arrays[:1] if number in self.writes else ())])
        constants = [x for x in tensors if learned.isdisjoint(self.reads([x._array]))]
        needed = set(self.reads(x._array for x in constants))
        for number in reversed(range(len(self.inputs))):
            target = self.values_of(self.inputs[number])[0] if number in self.writes else number
            if target in needed:
                needed.update([number, *self.reads(self.inputs[number])])
        for recipe in (self.recipes[number] for number in sorted(needed)):
            recipe.held = recipe.compute(replay.materialise(recipe.inputs, "forward"), "forward")
        for x in constants:
            (x._array,) = replay.materialise([self.source_of(x._array)], "forward")
