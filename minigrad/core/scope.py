"""The forward pass: `apply` runs an op, and adds a node for it to the graph."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minigrad.backends import FLOATS, Array, Device, allocation_of, mode
from minigrad.core.graph import Node, clock
from minigrad.core.op import Op
from minigrad.core.run import run
from minigrad.core.tensor import Tensor
from minigrad.errors import DeviceError, GraphError


def apply(op: Op, *inputs: Any) -> Tensor:
    """Run an `Op` on tensors and numbers, and add it to the graph if one needs a gradient."""
    arrays, parents, device, has_half = unpack(op, inputs)
    if has_half or mode.autocast:
        op = mode.wrap(op, device)
    y, results = mode.scope.run(op, arrays, device)
    if len(results) != 1 + len(op.extras):
        raise GraphError(
            f"{op.name} returned {len(results)} arrays. Return one result, and after it one array "
            f"for each name in `extras`, which is {op.extras}."
        )
    if mode.grad_enabled and any(parents) and y._array.dtype.kind in FLOATS:
        op = op._for_node(arrays, parents)
        saved = mode.scope.record(op._select(arrays + results), op.name)
        y._node = Node(y._array, device, op, parents, saved)
    return y


def unpack(op: Op, inputs: Sequence[Any]) -> tuple[list[Array], list[Node | None], Device, bool]:
    """The inputs' arrays and nodes, their one device, and whether any has 16-bit items."""
    arrays, parents, device, has_half = [], [], None, False
    for x in inputs:
        if isinstance(x, Tensor):
            if device is not None and x._device is not device:
                raise DeviceError(
                    f"{op.name} got tensors on {device} and on {x.device}. Move them to one device "
                    "with `.to(...)`, or make them all inside one `with mg.device(...)` block."
                )
            device, has_half = x._device, has_half or x._array.itemsize == 2
            arrays.append(x._array)
            parents.append(x._node)
        elif x is None or isinstance(x, (int, float, np.number)):
            arrays.append(x.item() if isinstance(x, np.number) else x)
            parents.append(None)
        else:
            raise TypeError(f"{op.name} got a {type(x).__name__}. Wrap it in `mg.tensor(...)`.")
    return arrays, parents, device or mode.device, has_half


class Scope:
    """Runs each op at once, and keeps the arrays that its derivative will read.

    `checkpoint`, `sublinear` and `swap` each put another scope in `mode.scope`. These three
    methods are all that the engine asks of one.
    """

    def run(self, op: Op, arrays: Sequence[Array], device: Device) -> tuple[Tensor, list[Array]]:
        """Run an op, and return its result as a tensor, and all its results as arrays."""
        # Whoever builds a graph during backward is recomputing.
        phase = "recompute" if mode.phase == "backward" and mode.grad_enabled else mode.phase
        results = run(op.forward, arrays, device, phase)
        return Tensor(results[0], device), results

    def write(self, op: Op, arrays: Sequence[Array], device: Device) -> None:
        """Run an op that changes its first input."""
        run(op.forward, arrays, device, mode.phase)
        allocation_of(arrays[0]).written = next(clock)

    def record(self, arrays: Sequence[Array], reader: str) -> Iterable[Array]:
        """Keep arrays for a derivative. Backward gets them by iterating over what this returns."""
        for array in arrays if mode.watchers else ():  # tell the tape why they stay alive
            if (kept := allocation_of(array)) and (not kept.holder or reader == "checkpoint"):
                kept.holder = reader
        return arrays


PLAIN = mode.scope = Scope()
