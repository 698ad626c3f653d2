"""Everyday functions of PyTorch's that are made of other ops."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import FLOATS, Array, Backend
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_shape, axis_of, floating
from minigrad.ops.creation import arange, rand, zeros
from minigrad.ops.reductions import Extremes
from minigrad.ops.shapes import cat


def rsqrt(x: Tensor) -> Tensor:
    """1 / sqrt(x)."""
    return floating(x) ** -0.5


def square(x: Tensor) -> Tensor:
    """Each element times itself."""
    return x**2


def outer(x: Tensor, vec2: Tensor) -> Tensor:
    """The product of each item of one vector with each of another."""
    if (x.ndim, vec2.ndim) != (1, 1):
        raise ShapeError(f"outer takes two vectors, not {x.shape} and {vec2.shape}. Flatten them.")
    return x[:, None] * vec2


def bmm(x: Tensor, mat2: Tensor) -> Tensor:
    """`matmul` for two batches of matrices, which do not broadcast."""
    if (x.ndim, mat2.ndim) != (3, 3) or len(x) != len(mat2):
        raise ShapeError(f"{x.shape} and {mat2.shape} are not batches of one size. Use `matmul`.")
    return x @ mat2


def t(x: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if x.ndim > 2:
        raise ShapeError(f"t() is for a matrix, not {x.shape}. Use `transpose(dim0, dim1)`.")
    return x.T


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view for each place along `dim`, without that dim."""
    return tuple(x[(slice(None),) * axis_of(x, dim) + (i,)] for i in range(x.size(dim)))


def type_as(x: Tensor, other: Tensor) -> Tensor:
    """x, with the dtype and the device of `other`."""
    return x.to(other)


def view_as(x: Tensor, other: Tensor) -> Tensor:
    """x, reshaped to the shape of `other`."""
    return x.reshape(other.shape)


def expand_as(x: Tensor, other: Tensor) -> Tensor:
    """x, expanded to the shape of `other`."""
    return x.expand(other.shape)


def repeat(x: Tensor, *repeats: Any) -> Tensor:
    """A copy with x laid end to end so many times along each dim."""
    times = as_shape(repeats)
    if len(times) < x.ndim or min(times, default=0) < 0:
        raise ShapeError(f"Give a count of 0 or more for each dim of {x.shape}, not {times}.")
    pairs = list(zip(times, (1,) * (len(times) - x.ndim) + x.shape))
    spaced = x.reshape([n for _, length in pairs for n in (1, length)])
    copies = spaced.expand([n for pair in pairs for n in pair]).clone()
    return copies.reshape([math.prod(pair) for pair in pairs])


def repeat_interleave(x: Tensor, repeats: int, dim: int | None = None) -> Tensor:
    """A copy with each item along `dim` so many times in a row. With no `dim`, x is flattened."""
    if not isinstance(repeats, int | np.integer) or repeats < 0:
        raise ValueError(f"repeats must be one whole number, 0 or more, not {repeats!r}.")
    x, axis = (x.flatten(), 0) if dim is None else (x, axis_of(x, dim))
    sizes = *x.shape[: axis + 1], repeats, *x.shape[axis + 1 :]
    return x.unsqueeze(axis + 1).expand(sizes).clone().flatten(axis, axis + 1)


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Extremes:
    """The `k` largest items along `dim`, in order, and their places. It takes k passes over x."""
    if not x.ndim or not 0 <= k <= x.size(dim):
        raise ShapeError(f"Cannot take {k} items from dim {dim} of {x.shape}. Lower k.")
    rows = x.detach().transpose(dim, -1)
    integers = None if x.dtype.kind in FLOATS else np.iinfo(x.dtype)
    limits = (integers.min, integers.max) if integers else (-math.inf, math.inf)
    places = arange(rows.size(-1), device=x.device)
    taken = zeros(rows.shape, dtype=bool, device=x.device)
    picks = [zeros(*rows.shape[:-1], 0, dtype=np.int64, device=x.device)]
    for _ in range(k):
        left = rows.masked_fill(taken, limits[not largest])
        best = left.amax(-1, keepdim=True) if largest else left.amin(-1, keepdim=True)
        picks.append((((left == best) | left.isnan()) & ~taken).argmax(-1, keepdim=True))
        taken = taken | (places == picks[-1])
    indices = cat(picks, -1).transpose(dim, -1)
    return Extremes(x.gather(dim, indices), indices)


def multinomial(x: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    """Places along the last dim, drawn in proportion to the weights there.

    Each place gets a random waiting time, shorter for a larger weight, and the first to come wins.
    """
    if x.ndim not in (1, 2) or x.dtype.kind not in FLOATS or num_samples < 1:
        raise ShapeError("Give float weights with one dim or two, and ask for 1 sample or more.")
    weights = x.detach().float()
    wrong = ~(weights >= 0) | ~weights.isfinite()
    weights = checked(weights, wrong, "A weight must be finite and 0 or more, but one is {}.")
    few = (weights > 0).sum(-1, keepdim=True) < (1 if replacement else num_samples)
    weights = checked(weights, few.expand_as(x), "Too few weights are above 0 for these samples.")
    weights = weights / weights.amax(-1, keepdim=True)
    shape = (*x.shape[:-1], num_samples if replacement else 1, x.size(-1))
    speeds = weights.unsqueeze(-2) / (1e-30 - (1 - rand(shape, device=x.device)).log())
    return speeds.argmax(-1) if replacement else topk(speeds.squeeze(-2), num_samples).indices


@dataclass
class Check(Op):
    message: str
    precision = "exact"

    def forward(self, xp: Backend, x: Array, wrong: Array) -> Array:
        xp.refuse(wrong, x, self.message, ValueError)
        return x[...]


def checked(x: Tensor, wrong: Tensor, message: str) -> Tensor:
    """A view of x, unless an item is `wrong`. The first such goes in the message's `{}`."""
    return apply(Check(message), x, wrong)
