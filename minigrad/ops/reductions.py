"""Sums, means and extremes, over some dims or all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from minigrad.backends import FLOATS, Array, Backend, Shape, is_half, mode
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import Dims, axes_of


@dataclass
class Sum(Op):
    axes: Shape
    keepdim: bool = True
    precision = "single"

    def forward(self, xp: Backend, x: Array) -> Array:
        total = xp.total(x, self.axes).astype(x.dtype, copy=False)
        return total if self.keepdim else total.squeeze(self.axes)

    def backward(self, xp: Backend, grad: Array) -> Array:
        grad = grad if self.keepdim else xp.expand_dims(grad, self.axes)
        return xp.broadcast_to(grad, self.shapes[0])  # a view: it costs no bytes


def sum(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum over `dim`, or over all dims. It stores nothing."""
    return apply(Sum(axes_of(x, dim), keepdim), x if x._array.dtype.kind in FLOATS else x.long())


def _in_float32(reduce: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A reduction of several steps must not round to 16 bits between them."""
    if not is_half(x.dtype):
        return reduce(x)
    return reduce(x.float()) if mode.autocast else reduce(x.float()).to(x.dtype)


def _count(x: Tensor, dim: Dims) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(x, dim))


def mean(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The mean over `dim`, or over all dims."""
    if mode.autocast:  # whose sums are float32 already, with no copy of x
        return sum(x, dim, keepdim) / _count(x, dim)
    return _in_float32(lambda x: sum(x, dim, keepdim) / _count(x, dim), x)


def _variance(x: Tensor, dim: Any, unbiased: Any, keepdim: bool, correction: int) -> Tensor:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)  # `x.var(False)`
    count = _count(x, dim) - (correction if unbiased is None else unbiased)
    return sum((x - mean(x, dim, keepdim=True)) ** 2, dim, keepdim) / (count if count > 0 else 0)


def var(
    x: Tensor, dim: Dims = None, unbiased: Any = None, keepdim: bool = False, *, correction: int = 1
) -> Tensor:
    """The sum of squared distances from the mean, over their count less `correction`.

    `unbiased=False` is PyTorch's older way to say `correction=0`.
    """
    return _in_float32(lambda x: _variance(x, dim, unbiased, keepdim, correction), x)


def _root(x: Tensor, p: float) -> Tensor:
    """The slope at 0 is infinite. As in PyTorch, no gradient passes there."""
    return x.where(x != 0, 0) ** (1 / p)


def std(
    x: Tensor, dim: Dims = None, unbiased: Any = None, keepdim: bool = False, *, correction: int = 1
) -> Tensor:
    """The square root of `var`."""
    return _in_float32(lambda x: _root(_variance(x, dim, unbiased, keepdim, correction), 2), x)


def norm(x: Tensor, p: Any = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The p-norm of the items, taken as one vector. For p = 0, how many are not zero."""
    p = 2 if p == "fro" else p
    if math.isinf(p):
        return (amax if p > 0 else amin)(x.abs(), dim, keepdim)
    if p == 0:
        return sum(x != 0, dim, keepdim).to(x.dtype)
    return _in_float32(lambda x: _root(sum((x if p == 2 else x.abs()) ** p, dim, keepdim), p), x)


@dataclass
class Select(Op):
    """A reduction that picks an item: "max", "min", "argmax", "argmin", "any" or "all"."""

    method: str
    axes: Shape | int | None
    saves, precision = ("x", "result"), "exact"

    def forward(self, xp: Backend, x: Array) -> Array:
        return getattr(x, self.method)(axis=self.axes, keepdims=True)

    def backward(self, xp: Backend, grad: Array, x: Array, result: Array) -> Array:
        winners = x == result  # a tie shares the gradient
        count = winners.sum(axis=self.axes, dtype=xp.float64, keepdims=True)
        return winners * (grad / count).astype(grad.dtype)


def _select(method: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    if method[:3] == "arg" and isinstance(dim, Sequence):
        raise TypeError(f"{method} takes one dim, not {dim}. `flatten` several into one first.")
    if method in ("any", "all") and dim in ((), []):
        raise TypeError(f"Give {method} some dims, or None for all of them.")
    if not _count(x, dim) and method not in ("any", "all"):
        raise ShapeError(f"The shape {x.shape} has no items there to take the {method} of.")
    axes = axes_of(x, dim)  # NumPy's argmax takes one axis or None, and no tuple
    some = axes[0] if len(axes) == 1 else axes
    y = apply(Select(method, None if len(axes) == x.ndim else some), x)
    return y if keepdim else y.reshape([n for i, n in enumerate(y.shape) if i not in axes])


def any(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any item is not zero."""
    return _select("any", x, dim, keepdim)


def all(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no item is zero."""
    return _select("all", x, dim, keepdim)


def amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest item. A tie shares the gradient."""
    return _select("max", x, dim, keepdim)


def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest item. A tie shares the gradient."""
    return _select("min", x, dim, keepdim)


def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The place of the first largest item."""
    return _select("argmax", x, dim, keepdim).long()  # NumPy's has 32 bits in a browser


def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The place of the first smallest item."""
    return _select("argmin", x, dim, keepdim).long()


class Extremes(NamedTuple):
    """Some items, and their places."""

    values: Tensor
    indices: Tensor


def _at(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> Extremes:
    values = x.gather(dim, indices) if x.ndim else x.clone()
    return Extremes(*(y if keepdim else y.squeeze(dim) for y in (values, indices)))


def max(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """The largest item; along `dim`, the pair `(values, indices)`; with a tensor, `maximum`."""
    if isinstance(dim, Tensor):
        return x.maximum(dim)
    return amax(x) if dim is None else _at(x, argmax(x, dim, True), dim, keepdim)


def min(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """The smallest item; along `dim`, the pair `(values, indices)`; with a tensor, `minimum`."""
    if isinstance(dim, Tensor):
        return x.minimum(dim)
    return amin(x) if dim is None else _at(x, argmin(x, dim, True), dim, keepdim)
