"""Ops that rearrange. Most return a view, which costs nothing but keeps its whole base alive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import Dims, as_shape, axes_of, axis_of, common_dtype
from minigrad.ops.sharing import apply_view, stands_for


def numel(x: Tensor) -> int:
    """The number of items."""
    return x._array.size


def dim(x: Tensor) -> int:
    """The number of dims."""
    return x.ndim


def size(x: Tensor, dim: int | None = None) -> Any:
    """The shape, or the length of one dim."""
    return x.shape if dim is None else x.shape[axis_of(x, dim)]


def length(x: Tensor) -> int:
    """`len(x)`."""
    if not x.ndim:
        raise TypeError("A tensor of shape () has no length. Use `.item()` for its value.")
    return x.shape[0]


@dataclass
class Reshape(Op):
    """A view if the strides allow it, and else a copy."""

    shape: Shape
    precision = "exact"

    def forward(self, xp: Backend, x: Array) -> Array:
        return x.reshape(self.shape)

    def backward(self, xp: Backend, grad: Array) -> Array:
        return grad.reshape(self.shapes[0])


def reshape(x: Tensor, *shape: Any) -> Tensor:
    """A view if the strides allow one, and else a copy."""
    try:
        shape = np.empty(x.shape, dtype=[]).reshape(as_shape(shape)).shape  # resolves -1
    except ValueError:
        raise ShapeError(
            f"Cannot reshape {x.shape} to {as_shape(shape)}: the new lengths must multiply "
            f"to {x.numel()}. One of them may be -1, to be worked out."
        ) from None
    return x if shape == x.shape else apply_view(Reshape(shape), x)


def view(x: Tensor, *shape: Any) -> Tensor:
    """`reshape`. Where PyTorch would raise because it has to copy, this copies."""
    y = reshape(x, *shape)
    return y if y is x or y._sharers else stands_for(y, x)


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dims from `start_dim` to `end_dim` into one."""
    start, end, shape = axis_of(x, start_dim), axis_of(x, end_dim) + 1, x.shape
    if start >= end:
        raise ShapeError(f"Cannot flatten from dim {start_dim} back to {end_dim}. Swap them.")
    return x.reshape(*shape[:start], math.prod(shape[start:end]), *shape[end:])


def squeeze(x: Tensor, dim: Dims = None) -> Tensor:
    """Leave out `dim` if its length is 1; or with no `dim`, every dim of length 1."""
    axes = range(x.ndim) if dim is None else axes_of(x, dim)
    return x.reshape([n for i, n in enumerate(x.shape) if n != 1 or i not in axes])


def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """Put in a dim of length 1."""
    axis = axis_of(x, dim, extra=1)
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


@dataclass
class Permute(Op):
    axes: tuple[int, ...]
    precision = "exact"

    def forward(self, xp: Backend, x: Array) -> Array:
        return x.transpose(self.axes)

    def backward(self, xp: Backend, grad: Array) -> Array:
        return grad.transpose(tuple(self.axes.index(i) for i in range(grad.ndim)))


def permute(x: Tensor, *dims: Any) -> Tensor:
    """A view with the dims in another order."""
    axes = tuple(axis_of(x, dim) for dim in as_shape(dims))
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"To permute {x.shape}, name each dim once; got {as_shape(dims)}.")
    return x if axes == tuple(sorted(axes)) else apply_view(Permute(axes), x)


def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dims swapped."""
    a, b = axis_of(x, dim0), axis_of(x, dim1)
    return x.permute([{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def reversed_dims(x: Tensor) -> Tensor:
    """A view with the dims in reverse order."""
    return x.permute(range(x.ndim)[::-1])


@dataclass
class Expand(Op):
    shape: Shape
    precision = "exact"

    def forward(self, xp: Backend, x: Array) -> Array:
        return xp.broadcast_to(x, self.shape)

    def backward(self, xp: Backend, grad: Array) -> Array:
        return grad  # the engine sums over the axes that were broadcast


def expand(x: Tensor, *sizes: Any) -> Tensor:
    """A view that repeats the axes of length 1."""
    sizes = as_shape(sizes)
    old = (1,) * (len(sizes) - x.ndim) + x.shape
    is_vague = -1 in sizes[: len(sizes) - x.ndim]  # a new dim has no length to keep
    can_grow = all(n == 1 or m in (n, -1) for n, m in zip(old, sizes))
    if is_vague or len(old) != len(sizes) or not can_grow:
        raise ShapeError(f"Cannot expand {x.shape} to {sizes}: only a length of 1 can grow.")
    return apply_view(Expand(tuple(n if m == -1 else m for n, m in zip(old, sizes))), x)


@dataclass
class Cat(Op):
    axis: int
    precision = "exact"

    def _keys(self, shapes: Sequence[Shape]) -> list[tuple[slice, ...]]:
        edges = accumulate((shape[self.axis] for shape in shapes), initial=0)
        return [(slice(None),) * self.axis + (slice(*span),) for span in pairwise(edges)]

    def forward(self, xp: Backend, *parts: Array) -> Array:
        keys, first = self._keys([part.shape for part in parts]), parts[0]
        shape = (*first.shape[: self.axis], keys[-1][-1].stop, *first.shape[self.axis + 1 :])
        joined = xp.empty(shape, first.dtype)  # `concatenate` would keep a transposed layout
        for key, part in zip(keys, parts):
            joined[key] = part
        return joined

    def backward(self, xp: Backend, grad: Array) -> Array:
        return [grad[key] for key in self._keys(self.shapes)]


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along one of their dims."""
    shapes = [x.shape for x in tensors]
    axis = axis_of(tensors[0], dim) if shapes else 0
    if len({(len(s), s[:axis], s[axis + 1 :]) for s in shapes}) != 1 or not shapes[0]:
        raise ShapeError(
            f"Cannot join {shapes}: give tensors whose shapes differ only in dim {dim}."
        )
    dtype = common_dtype(*tensors)
    return apply(Cat(axis), *(x.to(dtype) for x in tensors))


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dim."""
    if len({x.shape for x in tensors}) != 1:
        raise ShapeError(f"Cannot stack {[x.shape for x in tensors]}: give tensors of one shape.")
    return cat([x.unsqueeze(dim) for x in tensors], dim)
