"""Changing a tensor in place.

Outside the graph, its own bytes are written to. Inside, the op runs as usual, and the tensor then
takes the result's bytes and node. So a derivative never finds that what it stored has changed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from minigrad.backends import Array, Backend, Shape, allocation_of, is_half, mode
from minigrad.core import Op, Tensor
from minigrad.core.journal import open_journals
from minigrad.core.replay import preserve
from minigrad.core.scope import unpack
from minigrad.errors import GraphError, ShapeError
from minigrad.ops.arguments import RANK, broadcast, check_range, common_dtype, operand
from minigrad.ops.arithmetic import add, div, mul, sub
from minigrad.ops.creation import draw
from minigrad.ops.indexing import Index, locate
from minigrad.ops.leaves import rebind
from minigrad.ops.sharing import check_not_a_copy, sharers

NOT_IN_GRAPH = (
    "An in-place change would be missing from the graph. To update weights, use "
    "`with mg.no_grad():`. Otherwise make a new tensor, with `x = x + y`, `mg.where`, "
    "`mg.cat` or `mg.stack`."
)


def write(op: Op, x: Tensor, *inputs: Any) -> Tensor:
    """Run an op that changes `x`, and return `x`."""
    arrays, parents, device, _ = unpack(op, [x, *inputs])
    if mode.grad_enabled and any(parents):
        raise GraphError(NOT_IN_GRAPH)
    check_not_a_copy(x)
    if x.numel() and any(n > 1 and stride == 0 for n, stride in zip(x.shape, x._array.strides)):
        raise GraphError("The items of an expanded tensor share bytes. `.clone()` it first.")
    for i, source in enumerate(inputs, start=1):
        if allocation_of(arrays[i]) is allocation_of(x._array):
            arrays[i] = source.clone()._array  # or a GPU would read items that it has changed
    if not open_journals and not (x.is_leaf and x.requires_grad):  # a weight is never copied
        preserve(x._array)
    mode.scope.write(op, arrays, device)
    return x


@dataclass
class Update(Op):
    """`x = ufunc(x, y)`, in x's own bytes."""

    ufunc: str

    def forward(self, xp: Backend, x: Array, y: Array) -> Array:
        if is_half(x.dtype) and not hasattr(y, "dtype"):
            y = xp.float32(y)  # which holds numbers that 16 bits do not
        return getattr(xp, self.ufunc)(x, y, out=x)


def overwrite(x: Tensor, y: Tensor) -> Tensor:
    """Change x into y, a result that was computed from it, and return x."""
    if y is x:
        return x
    _check_fits(x, y.shape, y.dtype)
    check_not_a_copy(x)
    y, others = y.to(x.dtype), sharers(x)
    if not y.requires_grad and (others or x.requires_grad):
        return copy_(x, y)
    if x.is_leaf and x.requires_grad:
        raise GraphError(NOT_IN_GRAPH)
    if any(other._array is not x._array for other in others):
        raise GraphError(f"This tensor shares its bytes with a view or a base. {NOT_IN_GRAPH}")
    if others:  # they are `x.detach()` or its like, which see the values and not the graph
        copy_(x.detach(), y.detach())
    rebind(x, x if others else y)
    x._node = y._node
    return x


def _check_fits(x: Tensor, shape: Shape, dtype: Any) -> None:
    if shape != x.shape or RANK[dtype.kind] > RANK[x.dtype.kind]:
        raise ShapeError(
            f"The result, {shape} {dtype}, does not fit in place of a {x.shape} {x.dtype} tensor. "
            "Make a new one, as in `x = x + y`."
        )


def _update(ufunc: str, plain: Callable[..., Tensor], x: Tensor, other: Any) -> Tensor:
    other = operand(x, other)
    if mode.grad_enabled and (x.requires_grad or getattr(other, "requires_grad", False)):
        return overwrite(x, plain(x, other))
    dtype = common_dtype(x, other, 1.0 if ufunc == "divide" else True)
    _check_fits(x, broadcast(ufunc, x, other), dtype)
    return write(Update(ufunc), x, other)


def add_(x: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    """Add `alpha * other` to x, in place."""
    return _update("add", add, x, other if alpha == 1 else other * alpha)


def sub_(x: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    """Take `alpha * other` from x, in place."""
    return _update("subtract", sub, x, other if alpha == 1 else other * alpha)


def mul_(x: Tensor, other: Any) -> Tensor:
    """Multiply x, in place."""
    return _update("multiply", mul, x, other)


def div_(x: Tensor, other: Any) -> Tensor:
    """Divide x, in place."""
    return _update("divide", div, x, other)


def augmented(plain: Callable[[Tensor, Any], Tensor]) -> Any:
    """The method for `x **= y` or the like, from the function for `x ** y`."""
    return lambda x, other: overwrite(x, plain(x, other))


class Assign(Index):
    def forward(self, xp: Backend, x: Array, *inputs: Array) -> Array:
        value, *indices = inputs
        self.check(xp, indices)
        x[self.full_key(xp, indices)] = value
        return x


def assign(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    view, key, lengths, indices = locate(x, key)
    check_range(value := operand(x, value), x.dtype)
    try:
        write(Assign(key, lengths), view, value, *indices)
    except ValueError as error:
        raise ShapeError(f"The value does not fit there: {error}. Reshape it.") from None


def copy_(x: Tensor, src: Any) -> Tensor:
    """Overwrite x with a tensor's items, or with a number."""
    assign(x, ..., src.to(x.device) if isinstance(src, Tensor) else src)
    return x


def fill_(x: Tensor, src: Any) -> Tensor:
    """Overwrite every item with one value."""
    return copy_(x, src)


def zero_(x: Tensor) -> Tensor:
    """Overwrite every item with 0."""
    return copy_(x, 0)


def fill_randomly(x: Tensor, sample: Callable[..., Any]) -> Tensor:
    """Overwrite x with `sample(rng, count)`. A weight needs no `no_grad` for this."""
    (x.data if x.is_leaf else x).copy_(draw(sample, x.shape, x.dtype, device=x.device))
    return x


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Uniform random numbers from `a` to `b`."""
    return fill_randomly(tensor, lambda rng, n: rng.uniform(a, b, n))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Normal random numbers."""
    return fill_randomly(tensor, lambda rng, n: rng.normal(mean, std, n))
