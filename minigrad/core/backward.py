"""Backward: visit the nodes from youngest to oldest, and let go of each in passing.

A node is younger than its parents, so in this order each gradient is complete before it is used.
"""

import heapq
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape, allocation_of, mode
from minigrad.core.graph import Node, ancestry, check_unchanged
from minigrad.core.op import Op
from minigrad.core.run import run
from minigrad.core.scope import PLAIN, unpack
from minigrad.core.tensor import Tensor
from minigrad.errors import GraphError, ShapeError

Pending = dict[Node, Array]  # for each node still to be visited, the sum of its gradients so far
Queue = list[tuple[int, Node]]  # those nodes as a heap, youngest first


def backward(x: Tensor, gradient: Any = None, retain_graph: bool = False) -> None:
    """Add the gradient of this tensor to the `.grad` of every leaf that it came from.

    `gradient` is the gradient of the loss with respect to this tensor: 1, if it is the loss.
    Backward frees the graph as it goes, unless `retain_graph` is set.
    """
    backpropagate([first_gradient(x, gradient)], retain_graph)


def first_gradient(x: Tensor, gradient: Any) -> tuple[Node, Array]:
    """Where backward starts: a tensor's node, and `gradient` as an array."""
    if (node := x._node) is None:
        raise GraphError(
            "This tensor needs no gradient, so backward has nowhere to go. Compute it outside "
            "`no_grad`, without `detach()`, from a tensor that has `requires_grad=True`."
        )
    if gradient is not None and not isinstance(gradient, int | float):
        gradient = x._operand(gradient)
    if getattr(gradient, "shape", ()) != node.shape and (gradient is not None or x.numel() != 1):
        raise ShapeError(
            f"Backward from a tensor of shape {node.shape} needs a `gradient` of that shape. "
            "Or reduce it to one number first, with `.mean()` or `.sum()`."
        )
    seed = Seed(node.shape, node.dtype)
    arrays, _, device, _ = unpack(seed, [x, 1.0 if gradient is None else gradient])
    with mode.using(phase="backward", grad_enabled=False, module=""), np.errstate(all="ignore"):
        _, (grad,) = mode.scope.run(seed, arrays[1:], device)
    allocation_of(grad).shared |= allocation_of(grad) is allocation_of(arrays[1])  # the caller's
    return node, grad


def backpropagate(
    roots: list[tuple[Node, Array]], retain_graph: bool, watch: Callable[..., None] | None = None
) -> None:
    """One backward pass. It empties `roots`, and calls `watch(node, grad)` before each visit."""
    pending: Pending = {}
    queue: Queue = []
    is_outermost = mode.leaves is None  # a Function's backward may itself call backward
    leaves, current = set() if is_outermost else mode.leaves, list(dict(roots))
    switches = mode.using(
        phase="backward", grad_enabled=False, scope=PLAIN, module="", leaves=leaves
    )
    with switches, np.errstate(all="ignore"):
        try:
            while roots:
                send(*roots.pop(), pending, queue)
            while queue:
                node = heapq.heappop(queue)[1]
                current = [node]
                if watch:
                    watch(node, pending[node])
                visit(node, pending, queue)
                if not retain_graph:
                    node.saved, node.parents = None, ()
        except BaseException as error:  # half a gradient looks like a whole one, so leave none
            for node in ancestry([*current, *pending, *(leaf() for leaf in leaves)]):
                node.grad = node.grad if node.frozen else None
            pending.clear()
            if is_outermost:
                error.add_note("Backward failed, so each .grad that it would reach is now None.")
            raise


def visit(node: Node, pending: Pending, queue: Queue) -> None:
    """All of this node's children are done, so its gradient is complete: pass it on."""
    if node.saved is None:
        raise GraphError(
            f"Backward has been through {node} before, and freed what it had saved. Pass "
            "`retain_graph=True` the first time, or `detach()` tensors that are carried over "
            "from one step to the next."
        )
    mode.module = node.module
    saved, grad = list(node.saved), pending.pop(node)
    check_unchanged(saved, node.order, node.op.name)
    grads = node.derive(grad, saved, grad if node.in_place and is_spare(grad) else None)
    if len(grads) != len(node.parents):
        raise GraphError(
            f"The backward of {node} returned {len(grads)} gradients for "
            f"{len(node.parents)} inputs. Return one for each, None where there is none."
        )
    sends = []
    for place, parent in enumerate(node.parents):
        if parent and grads[place] is not None:
            sends.append((parent, grads[place]))
    del grads, grad  # so that each gradient is freed as soon as it has been sent
    if len(sends) > 1:
        mark_shared(sends)
    while sends:
        parent, grad = sends.pop()
        if grad.shape != parent.shape or grad.dtype != parent.dtype:
            grad = fit(grad, parent, node)
        send(parent, grad, pending, queue)


def mark_shared(sends: list[tuple[Node, Array]]) -> None:
    """`add`, for one, hands the same bytes to both its inputs. Neither may overwrite them."""
    seen = set()
    for _, grad in sends:
        owner = id(grad if grad.base is None else grad.base)
        if owner in seen:
            allocation_of(grad).shared = True
        seen.add(owner)


def send(node: Node, grad: Array, pending: Pending, queue: Queue) -> None:
    """A value that was used several times gets the sum of the gradients from each use."""
    if node.op is None:
        if not node.frozen:
            accumulate(node, grad)
    elif node not in pending:
        pending[node] = grad
        heapq.heappush(queue, (-node.order, node))
    else:
        total, grad = (grad, pending[node]) if is_spare(grad) else (pending[node], grad)
        if not is_spare(total):
            total = fit(total, node, node)  # a copy
        run(ACCUMULATE.forward, (total, grad), node.device, "backward")
        pending[node] = total


def accumulate(leaf: Node, grad: Array) -> None:
    """Backward adds to `.grad`, and never clears it. That is left to `zero_grad`."""
    mode.leaves.add(weakref.ref(leaf))
    if leaf.grad is not None:
        PLAIN.write(ACCUMULATE, (leaf.grad._array, grad), leaf.device)
        return
    if not is_spare(grad):
        grad = fit(grad, leaf, leaf)  # a copy, since no two .grad may share bytes
    allocation_of(grad).kind = "gradient"
    leaf.grad = Tensor(grad, leaf.device)


def is_spare(grad: Array) -> bool:
    """Whether backward made these bytes and has one use for them, so may overwrite them."""
    allocation = allocation_of(grad)
    is_whole = grad.nbytes == allocation.nbytes and grad.flags.c_contiguous
    return is_whole and allocation.kind == "backward" and not allocation.shared


def fit(grad: Array, parent: Node, child: Node) -> Array:
    """Undo broadcasting: an item that was used many times gets the sum of their gradients."""
    padded = (1,) * (grad.ndim - len(parent.shape)) + parent.shape
    if len(padded) != grad.ndim or any(n not in (1, m) for n, m in zip(padded, grad.shape)):
        raise ShapeError(
            f"The backward of {child} returned a gradient of shape {grad.shape} for an input of "
            f"shape {parent.shape}. Return one of the input's shape, in the inputs' order."
        )
    axes = tuple(axis for axis, n in enumerate(padded) if n != grad.shape[axis])
    return run(Fit(axes, parent.shape, parent.dtype).forward, [grad], parent.device, "backward")[0]


# The kernels that backward runs itself


@dataclass
class Seed(Op):
    """The first gradient, from a number or an array."""

    shape: Shape
    dtype: Any

    def forward(self, xp: Backend, value: Array) -> Array:
        if hasattr(value, "shape"):
            return value.astype(self.dtype, copy=False)
        return xp.full(self.shape, value, self.dtype)


@dataclass
class Fit(Op):
    """A new array: the gradient summed over some axes, in a shape and a dtype."""

    axes: tuple[int, ...]
    shape: Shape
    dtype: Any

    def forward(self, xp: Backend, grad: Array) -> Array:
        total = xp.total(grad, self.axes) if self.axes else grad
        return total.astype(self.dtype, order="C", copy=total is grad).reshape(self.shape)


class Accumulate(Op):
    """Adds a gradient to a total, in place."""

    def forward(self, xp: Backend, total: Array, grad: Array) -> None:
        total += grad


ACCUMULATE = Accumulate()
