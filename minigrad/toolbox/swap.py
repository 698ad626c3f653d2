"""Swapping: a saved value waits for backward somewhere else, and frees its bytes on the device."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from minigrad.backends import Array, Device, allocation_of, mode
from minigrad.backends.probe import BYTE_COST
from minigrad.backends.sizes import format_size, parse_size
from minigrad.core import Op, Tensor
from minigrad.core.replay import Segment
from minigrad.core.run import run
from minigrad.core.scope import Scope
from minigrad.ops.host import Upload
from minigrad.ops.shapes import Reshape


@contextmanager
def swap(
    directory: str | os.PathLike[str] | None = None, min_size: float | str = "64 KiB"
) -> Iterator[None]:
    """Move what this block saves for backward off the device, until backward reads it.

    Activations of `min_size` or more go from cuda to host memory, and from cpu to a temporary
    file in `directory`. The values come back unchanged. A tape has each move as a kernel in the
    phase "swap". Around `checkpoint`, the checkpoints move; what `sublinear` keeps stays where its
    plan has it.

    >>> x = mg.ones(256, 1024, requires_grad=True)
    >>> before = mg.memory_allocated()
    >>> with mg.swap():
    ...     y = x.tanh().tanh().tanh().sum()
    >>> mg.memory_allocated() - before  # only y; without swap, 3 MiB
    4
    """
    scope = _Swap(os.fspath(directory or tempfile.gettempdir()), parse_size(min_size))
    in_replay = isinstance(mode.scope, Segment)  # whose recipes have no bytes to move
    with mode.using(scope=mode.scope if in_replay else scope):
        yield


class _Swap(Scope):
    def __init__(self, directory: str, min_size: int) -> None:
        self.directory, self.min_size = directory, min_size
        self.file: Callable[[], _File | None] = lambda: None  # weak: it goes with its last value
        self.moved: dict[Any, weakref.ref[_Moved]] = {}  # by allocation, and its last write
        # A view moves as its base. By the view's id: the view, weakly, and the ops that make it.
        self.views: dict[int, tuple[Any, tuple[Op, ...]]] = {}

    def path(self, array: Array) -> tuple[Op, ...] | None:
        """The ops that make an array from the one that owns its bytes, if they are known."""
        owner = allocation_of(array)()
        if array.size == owner.size and array.flags.c_contiguous and owner.flags.c_contiguous:
            return () if array.shape == owner.shape else (Reshape(array.shape),)
        seen, path = self.views.get(id(array), (None, None))
        return path if seen and seen() is array else None

    def run(self, op: Op, arrays: Sequence[Array], device: Device) -> tuple[Tensor, list[Array]]:
        y, results = super().run(op, arrays, device)
        is_view = len(arrays) == 1 and allocation_of(arrays[0]) is allocation_of(y._array)
        if is_view and (path := self.path(arrays[0])) is not None:
            self.views[id(y._array)] = weakref.ref(y._array), (*path, op)
        return y, results

    def record(self, arrays: Sequence[Array], reader: str) -> Iterable[Array]:
        return _Swapped([self.put_away(array, reader) for array in super().record(arrays, reader)])

    def put_away(self, array: Array, reader: str) -> Callable[[], Array]:
        """Move an array off its device if that is worth it. What this returns brings it back."""
        allocation = allocation_of(array)
        is_large = allocation and allocation.nbytes >= max(1, self.min_size)
        if not is_large or allocation.kind != "activation" or (path := self.path(array)) is None:
            return lambda: array
        key = allocation, allocation.written
        moved = self.moved[key]() if key in self.moved else None
        moved = moved or _Moved(allocation, reader, self.store(allocation))
        self.moved[key] = weakref.ref(moved, partial(self.moved.pop, key))
        return partial(moved.load, path)

    def store(self, allocation: Any) -> Callable[[], np.ndarray]:
        """Copy an allocation off its device, and return the function that reads the copy."""
        array, device = allocation(), allocation.device
        device.ledger.used()  # take note of what has been freed since the last kernel
        for tape in device.ledger.tapes:
            tape._kernel("swap_out", "swap", BYTE_COST * array.nbytes, 0)
        if device != "cpu":
            host = device.xp.download(array) if device == "cuda" else np.empty(0)
            return lambda: host
        try:
            file = self.file() or _File(self.directory)
            self.file = weakref.ref(file)
            return file.append(array)
        except OSError as error:
            raise OSError(
                error.errno,
                f"swap could not write {format_size(array.nbytes)} in {self.directory}: "
                f"{error.strerror}. Make room there, pass another `directory`, or recompute "
                "with `mg.checkpoint` instead.",
            ) from None


class _File:
    """One file for many arrays. It has no name, so not even a crash leaves it behind."""

    def __init__(self, directory: str) -> None:
        self.stream = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.stream.close)

    def append(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        shape, dtype, size = array.shape, array.dtype, array.size
        start = self.stream.seek(0, os.SEEK_END)
        data = array.reshape(-1).view(np.uint8).data
        while data:
            data = data[self.stream.write(data) :]

        def read() -> np.ndarray:
            self.stream.seek(start)
            return np.fromfile(self.stream, dtype, size).reshape(shape)

        return read


class SwapIn(Upload):
    """An upload, under a name of its own on the tape."""


class _Moved:
    """One allocation that has left the device. All who saved it share one trip back."""

    def __init__(self, allocation: Any, reader: str, read: Callable[[], np.ndarray]) -> None:
        self.allocation, self.reader = allocation, reader
        self.device, self.array = allocation.device, None
        self.op: Any = SwapIn(read, allocation().shape, allocation().dtype)

    def load(self, path: Sequence[Op]) -> Array:
        old = self.allocation
        if self.array is None:
            self.array = old()  # a variable may have kept it on the device all along
            if self.array is None:
                (self.array,) = run(self.op.forward, (), self.device, "swap")
            new, self.op = allocation_of(self.array), None
            new.kind, new.holder, new.written = old.kind, self.reader, old.written
        array = self.array
        for op in path:
            (array,) = run(op.forward, [array], self.device, "backward")
        return array


@dataclass
class _Swapped:
    """Stands in for the arrays that a derivative will read. Iterating brings them back."""

    loaders: list[Callable[[], Array]]

    def __iter__(self) -> Iterator[Array]:
        return (load() for load in self.loaders)
