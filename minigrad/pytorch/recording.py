"""Running a forward pass for real, while writing each op down and storing only what a plan keeps.

A *value* is the contents of one storage, from the op that fills it to the next that changes it. A
write through a view therefore makes a new value, like any other op, and cannot be lost.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from minigrad.errors import GraphError
from minigrad.planners.plan import Plan
from minigrad.planners.schedule import Step
from minigrad.pytorch import ops, private, refusals
from minigrad.pytorch.tape import ModulePath

Storage = torch.UntypedStorage
DEL = "del"  # the name of a step at which variables let go of values
TINY = 16  # a result this many times smaller than its op's largest is always kept
PLAIN_TENSORS = torch.Tensor, torch.nn.Parameter, private.FakeTensor


class Given:
    """A storage that is older than the planned call: a parameter, a buffer or an input."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor: Any = tensor
        self.version = private.version(tensor)
        self.original = tensor.untyped_storage()
        self.copy: Storage | None = None

    def keep_a_copy(self) -> None:
        """Called when the planned call itself is about to change the bytes."""
        self.copy, self.tensor = copy_of(self.original, self.tensor.device), None

    def storage(self) -> Storage:
        """The bytes as they were when the call began."""
        if self.copy is not None:
            return self.copy
        if private.version(self.tensor) != self.version:
            raise GraphError(
                f"A tensor of shape {tuple(self.tensor.shape)} was changed in place between a "
                "planned call and its backward, which needs the old values. Call `backward()` "
                "before `optimizer.step()`, and before you reuse an input."
            )
        return self.original


Source = int | Given  # the number of the step that made a storage's bytes, or an older storage


@dataclass(slots=True)
class View:
    """A tensor, as a way of looking at a storage. So ops that only make views need no replay."""

    source: Source
    dtype: torch.dtype
    device: torch.device
    layout: tuple[Any, Any, Any]  # offset, shape and strides
    nbytes: int  # of the storage
    is_conj: bool
    is_neg: bool

    def on(self, storage: Storage) -> torch.Tensor:
        """The tensor again."""
        if storage.nbytes() < self.nbytes:
            raise refusals.refusal("a weight whose storage is freed", refusals.USE_SAVE_MEMORY)
        x = private.tensor_on(storage, self.dtype, self.device, self.layout)
        x = x.conj() if self.is_conj else x
        return private.negative_view(x) if self.is_neg else x


@dataclass
class Call:
    """An op with a `View` for each tensor argument. Each storage that it fills is one step."""

    op: Any
    arguments: Any  # positional and named
    sources: list[Source]  # of all those views
    written: list[View]  # one view of each storage that it changes in place
    random: tuple[Callable, Callable, torch.Tensor] | None  # see `random_stream`
    grad_enabled: bool = field(default_factory=torch.is_grad_enabled)  # an LSTM's kernel asks
    steps: dict[int, int] = field(default_factory=dict)  # the place of each in `run`'s list

    def run(self, storages: dict[Source, Storage]) -> list[Storage]:
        """Run the op again. Return the storages that it wrote to, then those of its results."""
        args, kwargs = replace_all(self.arguments, View, lambda v: v.on(storages[v.source]))
        with ExitStack() as undo, torch.set_grad_enabled(self.grad_enabled):
            if self.random:
                get_state, set_state, then = self.random
                undo.callback(set_state, get_state())
                set_state(then)
            result = self.op(*args, **kwargs)
        written = [storages[view.source] for view in self.written]
        return written + [tensor.untyped_storage() for tensor in ops.tensors_in([result])]


def random_stream(op: Any, args: tuple, kwargs: dict) -> Any:
    """For a random op: functions that get and set its generator's state, and the state now."""
    is_custom = op.namespace not in ("aten", "profiler")  # it may be random, and not say so
    if private.active_fake_mode() or not (
        is_custom or torch.Tag.nondeterministic_seeded in op.tags
    ):
        return None
    given = [a for a in (*args, *kwargs.values()) if isinstance(a, torch.Generator)]
    devices = [kwargs.get("device"), *(tensor.device for tensor in ops.tensors_in(args))]
    device = next(filter(None, devices), torch.device("cpu"))
    get_state, set_state = ops.random_stream_of(device)
    if given:
        get_state, set_state = given[0].get_state, given[0].set_state
    return get_state, set_state, get_state()


def copy_of(storage: Storage, device: torch.device) -> Storage:
    """A copy, made by an op so that a tape sees it."""
    whole = private.tensor_on(storage, torch.uint8, device, (0, (storage.nbytes(),), (1,)))
    return whole.clone().untyped_storage()


def replace_all(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """An op's arguments, with `change` applied to each one of this kind. A pytree is slower."""
    if isinstance(value, list | tuple):
        return [replace_all(item, kind, change) for item in value]
    if isinstance(value, dict):
        return {key: replace_all(item, kind, change) for key, item in value.items()}
    return change(value) if isinstance(value, kind) else value


class Recording:
    """One forward pass. `expected` is the plan of an earlier call that it will probably repeat.

    It keeps what that plan keeps, for as long as the plan `suits` each step.
    """

    def __init__(self, expected: Plan | None, suits: Callable[[Plan, int, Step], bool]) -> None:
        self.steps: list[Step] = []
        self.calls: dict[int, Call] = {}  # by step
        self.stored: list[View] = []  # what autograd was given in place of tensors
        self.held: dict[int, Storage] = {}  # the values that the plan keeps
        self.expected, self.suits = expected, suits
        self.keep = kept_by(expected) if expected else set()
        self.givens: dict[Storage, Given] = {}
        self.in_use: dict[Storage, int] = {}  # the values that the function's variables hold
        self.devices: dict[int, torch.device] = {}
        self.blank: dict[int, str] = {}  # made by `torch.empty` and not yet filled, and where
        self.touched: set[Source] = set()  # what the latest op read or made
        self.constants = 0  # their bytes
        self.tensors: list[weakref.ref] = []  # all that it made
        self.modules = ModulePath(refusals.check_not_parallel)

    @contextmanager
    def running(self, unpack: Callable[[View], torch.Tensor]) -> Iterator[None]:
        """Record a `with` block. Backward will call `unpack` for each tensor that it needs."""
        # Autocast's cache would hold a 16-bit copy of every weight, which a plan can drop.
        was_caching = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            hooks = torch.autograd.graph.saved_tensors_hooks(self.pack, unpack)
            no_raw_bytes = refusals.NoRawBytes(self.in_use)
            with hooks, self.modules.following(), no_raw_bytes, ops.EachOp(self.run):
                yield
        except RuntimeError as error:
            if str(error).startswith("torch.func"):
                raise refusals.backward_inside() from error
            raise
        finally:
            torch.set_autocast_cache_enabled(was_caching)

    def pack(self, tensor: torch.Tensor) -> View:
        """What autograd stores in place of a tensor."""
        self.stored.append(self.view_of(tensor))
        return self.stored[-1]

    def view_of(self, tensor: torch.Tensor) -> View:
        if type(tensor) not in PLAIN_TENSORS or tensor.layout != torch.strided or tensor.is_nested:
            raise refusals.unusual_tensor(tensor)
        storage = tensor.untyped_storage()
        if storage not in self.in_use and storage not in self.givens:
            self.givens[storage] = Given(tensor)
        source = self.in_use[storage] if storage in self.in_use else self.givens[storage]
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        flags = tensor.is_conj(), tensor.is_neg()
        return View(source, tensor.dtype, tensor.device, layout, storage.nbytes(), *flags)

    def run(self, op: Any, args: tuple, kwargs: dict) -> Any:
        if private.active_pack_hook() != self.pack:
            raise refusals.checkpoint_inside()
        self.release_unused()
        sources: dict[Source, None] = {}  # as a set that keeps its order

        def note(tensor: torch.Tensor) -> View:
            view = self.view_of(tensor)
            sources[view.source] = None
            return view

        recorded = replace_all((args, kwargs), torch.Tensor, note)
        if op is ops.aten.lift_fresh.default:  # `torch.tensor([1, 2])`, which no op can make again
            self.constants += args[0].untyped_storage().nbytes()
        if op.is_view:
            return op(*args, **kwargs)
        written = {tensor.untyped_storage(): tensor for tensor in ops.written_by(op, args, kwargs)}
        targets = [self.view_of(tensor) for tensor in written.values()]
        call = Call(op, recorded, list(sources), targets, random_stream(op, args, kwargs))
        for storage, target in zip(written, targets):  # copy the bytes, if a replay may need them
            if isinstance(target.source, Given):
                target.source.keep_a_copy()
            elif target.source in self.held:
                self.held[target.source] = copy_of(storage, target.device)

        result = op(*args, **kwargs)

        filled = dict(enumerate(written.values()))
        for place, tensor in enumerate(ops.tensors_in([result]), start=len(written)):
            if tensor.layout != torch.strided:
                raise refusals.unusual_tensor(tensor)
            storage = tensor.untyped_storage()
            if storage not in self.in_use and storage not in self.givens:
                filled[place] = tensor
        if filled:
            self.add_steps(call, filled, ops.work_of(op, args, kwargs, result))
        return result

    def add_steps(self, call: Call, filled: dict[int, torch.Tensor], work: int) -> None:
        """Add a step for each storage that a call filled, the smallest first."""
        name = ops.name_of(call.op)
        reads = tuple(source for source in call.sources if isinstance(source, int))
        targets = [view.source for view in call.written]
        if not name.endswith("_like") and not name.startswith("new_"):  # which read only a shape
            self.refuse_blanks([value for value in reads if value not in targets])
        sizes = {place: tensor.untyped_storage().nbytes() for place, tensor in filled.items()}
        self.touched = set(reads)
        for place in sorted(sizes, key=sizes.__getitem__):
            number, storage = len(self.steps), filled[place].untyped_storage()
            is_tiny = sizes[place] * TINY < max(sizes.values())
            old = targets[place] if place < len(targets) else None
            step = Step(
                name,
                reads,
                nbytes=sizes[place],
                scratch=sum(sizes.values()) - sizes[place],  # a replay makes the others too
                work=0 if is_tiny else work,
                replayable=not is_tiny,
                overwrites=(old,) if isinstance(old, int) else (),
                module=self.modules.current,
            )
            self.add(step)
            call.steps[number], self.calls[number] = place, call
            self.in_use[storage], self.devices[number] = number, filled[place].device
            self.touched.add(number)
            self.tensors.append(weakref.ref(filled[place]))
            if number in self.keep:
                self.held[number] = storage
            if "empty" in name and step.nbytes:
                self.blank[number] = refusals.users_line()
            if old in self.blank:  # autograd may store a tensor before its op fills it, as in rrelu
                for view in self.stored[-8:]:
                    view.source = number if view.source == old else view.source

    def add(self, step: Step) -> None:
        number = len(self.steps)
        self.steps.append(step)
        if self.expected and not self.suits(self.expected, number, step):
            self.expected, self.keep = None, set()
            self.held.clear()

    def release_unused(self) -> None:
        """A variable can hold a value after its last reader. A step tells the planner how long."""
        unused = [storage for storage in self.in_use if not private.is_in_use(storage)]
        values = [self.in_use.pop(storage) for storage in unused]
        if late := tuple(value for value in values if value not in self.touched):
            self.add(Step(DEL, late, replayable=False))

    def refuse_blanks(self, values: list[Any]) -> None:
        for value in values:
            if value in self.blank:
                what = "an empty tensor that no PyTorch op fills"
                raise refusals.refusal(what, refusals.USE_A_CUSTOM_OP, self.blank[value])

    def finish(self) -> int:
        """End the forward pass. Return the bytes that outlive it outside the plan."""
        self.release_unused()
        self.refuse_blanks([view.source for view in self.stored])
        self.add(Step("return", tuple(self.in_use.values()), replayable=False))
        for storage, value in self.in_use.items():
            if value in self.held:  # the caller has it too, and may change it
                self.held[value] = copy_of(storage, self.devices[value])
        nbytes = self.constants + sum(storage.nbytes() for storage in self.in_use)
        self.in_use.clear()
        return nbytes

    def undo(self) -> None:
        """Put back what the call changed: running statistics, say, and the random streams."""
        for given in self.givens.values():
            if given.copy is not None and given.copy.nbytes() == given.original.nbytes():
                given.original.copy_(given.copy)
        for _, set_state, state in filter(None, (c.random for c in reversed(self.calls.values()))):
            set_state(state)
        self.held.clear()
        self.in_use.clear()


def kept_by(plan: Plan) -> set[int]:
    """The values that a plan has alive as the forward pass ends."""
    forward = plan.graph.forward
    return set(range(forward)).difference(*plan._frees[:forward])
