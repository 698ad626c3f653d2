"""The autograd graph: nodes that point to nodes, and hold only what their derivatives will read.

A node does not hold its tensor. So an activation's bytes are freed as soon as no variable and no
pending derivative needs them, and there are no cycles for a garbage collector to find.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from minigrad.backends import Array, Device, allocation_of, mode
from minigrad.core.run import run
from minigrad.errors import GraphError

clock = itertools.count(1)  # ticks for each node that is made, and for each write in place


class Node:
    """A tensor's place in the graph. A leaf has no op, and collects `.grad`."""

    grad: Any = None
    frozen = False  # whether it is a leaf that has stopped needing a gradient
    in_place = False  # whether its derivative may overwrite a gradient, which only plans allow

    def __init__(
        self,
        array: Array,
        device: Device,
        op: Any = None,
        parents: Sequence[Node | None] = (),
        saved: Iterable[Array] | None = None,
    ) -> None:
        self.shape, self.dtype, self.device = array.shape, array.dtype, device  # its gradient's too
        self.op, self.saved = op, saved
        self.parents = parents  # None for an input that needs no gradient
        self.order, self.module = next(clock), mode.module

    def derive(self, grad: Array, saved: Sequence[Array], spare: Array) -> list[Array]:
        """From this node's gradient, its parents'. `spare` is `grad`, if it may be overwritten."""
        return run(self.op.backward, [grad, *saved], self.device, "backward", spare)

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'leaf'}>"


def check_unchanged(arrays: Iterable[Array], since: int, reader: str) -> None:
    """Raise if one of the arrays has been written to since the op `reader` saw it."""
    for array in arrays:
        if (allocation := allocation_of(array)) and allocation.written > since:
            raise GraphError(
                f"Backward needs a tensor of shape {array.shape} as {reader} saw it, but it "
                "has since been changed in place. Call backward before `optimizer.step()` or any "
                "other update, or change a `.clone()` instead."
            )


def ancestry(roots: Iterable[Node | None], since: int = 0) -> list[Node]:
    """`roots` and the nodes that they came from, youngest first, back to the time `since`."""
    found, stack = set(), list(roots)
    while stack:
        node = stack.pop()
        if node and node not in found and node.order >= since:
            found.add(node)
            stack += node.parents
    return sorted(found, key=lambda node: -node.order)
