"""Comparisons, which make masks, and the ops that choose by a mask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import FLOATS, Array, Backend
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import broadcast, check_range, common_dtype, matched, operand
from minigrad.ops.creation import arange, tensor

Binary = Callable[[Tensor, Any], Tensor]


@dataclass
class Logic(Op):
    """A comparison or a bitwise ufunc, by its name. The result is no float, so has no gradient."""

    ufunc: str
    precision = "exact"

    def forward(self, xp: Backend, *inputs: Array) -> Array:
        return getattr(xp, self.ufunc)(*inputs)


def _binary(name: str, ufunc: str, summary: str) -> Binary:
    def function(x: Tensor, other: Any) -> Tensor:
        if name.startswith("__") and (other is None or isinstance(other, str)):
            return NotImplemented  # so that `x == None` is False
        return apply(Logic(ufunc), *matched("compare", x, other))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}, item by item."
    return function


eq: Binary = _binary("eq", "equal", "x == other")
ne: Binary = _binary("ne", "not_equal", "x != other")
equals: Binary = _binary("__eq__", "equal", "x == other")
differs: Binary = _binary("__ne__", "not_equal", "x != other")
lt: Binary = _binary("lt", "less", "x < other")
le: Binary = _binary("le", "less_equal", "x <= other")
gt: Binary = _binary("gt", "greater", "x > other")
ge: Binary = _binary("ge", "greater_equal", "x >= other")
bitwise_and: Binary = _binary("bitwise_and", "bitwise_and", "x & other")
bitwise_or: Binary = _binary("bitwise_or", "bitwise_or", "x | other")


def bitwise_not(x: Tensor) -> Tensor:
    """~x."""
    return apply(Logic("invert"), x)


def isfinite(x: Tensor) -> Tensor:
    """Which items are neither inf nor nan."""
    return apply(Logic("isfinite"), x)


def isnan(x: Tensor) -> Tensor:
    """Which items are nan."""
    return apply(Logic("isnan"), x)


def equal(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have the same shape and values."""
    return np.array_equal(a.numpy(), b.numpy())


def allclose(a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether |a - b| <= atol + rtol |b| everywhere."""
    return np.allclose(a.numpy(), b.numpy(), rtol, atol)


def _choose(xp: Backend, condition: Array, a: Array, b: Array, dtype: np.dtype) -> Array:
    """`xp.where`. CuPy's would make float32 of bfloat16, so for that we choose among the bits."""
    if dtype.kind != "V":
        return xp.where(condition, a, b)
    bits = ((x if hasattr(x, "dtype") else np.array(x, dtype)[()]).view("i2") for x in (a, b))
    return xp.where(condition, *bits).view(dtype)


class Where(Op):
    saves, precision = ("condition",), "exact"

    def forward(self, xp: Backend, a: Array, b: Array, condition: Array) -> Array:
        return _choose(xp, condition, a, b, a.dtype)

    def backward(self, xp: Backend, grad: Array, condition: Array) -> Array:
        grad_a = _choose(xp, condition, grad, 0, grad.dtype) if self.needs[0] else None
        return grad_a, _choose(xp, condition, 0, grad, grad.dtype) if self.needs[1] else None, None


def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    """`a`'s item where `condition` holds, and else `b`'s. Either may be a number."""
    if not isinstance(a, Tensor):
        check_range(a, common_dtype(a, b))
        a = tensor(a, common_dtype(a, b), condition.device)
    return keep_where(a, condition, b)


def keep_where(x: Tensor, condition: Any, other: Any) -> Tensor:
    """`x.where(condition, other)` is `mg.where(condition, x, other)`."""
    condition, other = operand(x, condition), operand(x, other)
    if getattr(condition, "dtype", None) != np.bool:
        raise ShapeError("A condition or mask must be a bool tensor, such as `x > 0`.")
    if isinstance(other, int) and x.dtype.kind in "iu":
        x.dtype.type(other)  # raises if it does not fit, where NumPy's `where` would wrap
    broadcast("choose among", condition, x, other)
    x, other = matched("choose among", x, other)
    check_range(other, x.dtype)
    return apply(Where(), x, other, condition)


def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    """x, but with `value` where `mask` is True. It keeps its dtype."""
    mask, value = operand(x, mask), operand(x, value)
    if isinstance(value, Tensor):
        value = value.to(x.dtype)
    elif x.dtype.kind not in FLOATS:
        value = x.dtype.type(value).item()
    return keep_where(x, ~mask if mask.dtype == np.bool else mask, value)


def diagonals(x: Tensor) -> Tensor:
    """For each place in a matrix, how far it lies above the main diagonal."""
    return arange(x.size(-1), device=x.device) - arange(x.size(-2), device=x.device)[:, None]


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """The items on and below a diagonal, and zeros above it."""
    return keep_where(x, diagonals(x) <= diagonal, False)


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """The items on and above a diagonal, and zeros below it."""
    return keep_where(x, diagonals(x) >= diagonal, False)
