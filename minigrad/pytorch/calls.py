"""A call of an op, written down so that it can run again without holding any of its tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from minigrad.errors import GraphError
from minigrad.pytorch import ops, private

Storage = torch.UntypedStorage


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
    is_conj: bool
    is_neg: bool

    @classmethod
    def of(cls, x: torch.Tensor, source: Source) -> "View":
        layout = x.storage_offset(), x.shape, x.stride()
        return cls(source, x.dtype, x.device, layout, x.is_conj(), x.is_neg())

    def on(self, storage: Storage) -> torch.Tensor:
        """The tensor again."""
        x = private.tensor_on(storage, self.dtype, self.device, self.layout)
        x = x.conj() if self.is_conj else x
        return private.negative_view(x) if self.is_neg else x


@dataclass
class Call:
    """An op with a `View` for each tensor argument. Each storage that it fills is one step."""

    op: Any
    args: Any
    kwargs: dict
    sources: list[Source]  # of all those views
    written: list[View]  # one view of each storage that it changes in place
    random: tuple[Callable, Callable, torch.Tensor] | None  # see `random_stream`
    grad_enabled: bool = field(default_factory=torch.is_grad_enabled)  # an LSTM's kernel asks
    steps: dict[int, int] = field(default_factory=dict)  # the place of each in `run`'s list

    def run(self, storages: dict[Source, Storage]) -> list[Storage]:
        """Run the op again. Return the storages that it wrote to, then those of its results."""
        args, kwargs = replace_all(
            (self.args, self.kwargs), View, lambda view: view.on(storages[view.source])
        )
        with self._same_random_numbers(), torch.set_grad_enabled(self.grad_enabled):
            result = self.op(*args, **kwargs)
        written = [storages[view.source] for view in self.written]
        return written + [tensor.untyped_storage() for tensor in ops.tensors_in([result])]

    @contextmanager
    def _same_random_numbers(self) -> Iterator[None]:
        if self.random is None:
            yield
            return
        get_state, set_state, then = self.random
        now = get_state()
        set_state(then)
        try:
            yield
        finally:
            set_state(now)


def random_stream(op: Any, args: tuple, kwargs: dict) -> Any:
    """For a random op: functions that get and set its generator's state, and the state now."""
    is_custom = op.namespace not in ("aten", "prim", "profiler")  # it may be random, and not say so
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
    whole = View(0, torch.uint8, device, (0, (storage.nbytes(),), (1,)), False, False)
    return whole.on(storage).clone().untyped_storage()


def replace_all(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """An op's arguments, with `change` applied to each one of this kind."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, list | tuple):
        return [replace_all(item, kind, change) for item in value]
    if isinstance(value, dict):
        return {key: replace_all(item, kind, change) for key, item in value.items()}
    return value
