"""Padding and resizing, made of other ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.core import Tensor
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_tensor, check_input
from minigrad.ops.creation import full
from minigrad.ops.shapes import cat
from minigrad.ops.windows import avg_pool2d

NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _along(x: Tensor, axis: int, key: Any) -> Tensor:
    return x[(slice(None),) * axis + (key,)]


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Lengthen the last dims. `pad` has a pair (before, after) for each, the last dim's first.

    `mode` is "constant", "reflect", "replicate" or "circular". A negative number cuts.
    """
    if len(pad) % 2 or len(pad) > 2 * as_tensor(x).ndim:
        raise ShapeError(f"Give a pair of numbers for each dim of {x.shape} to pad, not {pad}.")
    if mode != "constant" and (mode not in NUMPY_MODES or value or min(pad, default=0) < 0):
        raise ValueError(f'Use "constant", or one of {list(NUMPY_MODES)} with no value and no cut.')
    for axis, before, after in zip(reversed(range(x.ndim)), pad[::2], pad[1::2]):
        n, start = x.shape[axis], max(0, -before)
        stop = n - max(0, -after)
        most = {"reflect": n - 1, "circular": n}.get(mode, math.inf)
        if start > stop or max(before, after) > most:
            raise ShapeError(f"A dim of {n} is too short for the padding {pad}. Pad it by less.")
        if mode == "constant":
            shapes = ((*x.shape[:axis], max(0, m), *x.shape[axis + 1 :]) for m in (before, after))
            first, last = (full(shape, value or 0, x.dtype, device=x.device) for shape in shapes)
            x = cat([first, _along(x, axis, slice(start, stop)), last], axis)
        else:
            x = _along(x, axis, np.pad(np.arange(n), (before, after), NUMPY_MODES[mode]))  # type: ignore[call-overload]
    return x


def _each_dim(value: Any, x: Tensor) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * (x.ndim - 2)
    if len(values) != x.ndim - 2 or not values or any(n is not None and n <= 0 for n in values):
        raise ShapeError(f"Give a size above 0 for each dim of {x.shape} after the first two.")
    return values


def interpolate(
    x: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest"
) -> Tensor:
    """Resize (N, C, ...) images to a `size`, or by a `scale_factor`, taking the nearest pixel."""
    if mode != "nearest" or (size is None) == (scale_factor is None):
        raise ValueError('Give either size or scale_factor. The only mode here is "nearest".')
    for axis, (m, factor) in enumerate(zip(_each_dim(size, x), _each_dim(scale_factor, x)), 2):
        n = x.shape[axis]
        m = math.floor(n * factor) if m is None else m
        if m % n == 0 and (factor is None or factor == m // n or m <= 2 * n):
            x = x.repeat_interleave(m // n, axis)
        else:
            step = np.float32(n / m if factor is None else 1 / factor)
            places = (np.arange(m, dtype=np.float32) * step).astype(np.int64)
            x = _along(x, axis, np.minimum(places, n - 1))
    return x


def adaptive_avg_pool2d(x: Tensor, output_size: Any) -> Tensor:
    """The mean of each cell of a grid of `output_size`, laid over (N, C, H, W) images."""
    check_input("adaptive_avg_pool2d", x, None, as_tensor(x).ndim == 4, "(N, C, H, W)")
    sizes = [(n, m or n) for n, m in zip(x.shape[2:], _each_dim(output_size, x))]
    if all(m == 1 for _, m in sizes):
        return x.mean((2, 3), keepdim=True)
    if all(n % m == 0 for n, m in sizes):
        return avg_pool2d(x, [n // m for n, m in sizes])
    for axis, (n, m) in enumerate(sizes, 2):  # the cells overlap
        cells = (slice(i * n // m, -(-(i + 1) * n // m)) for i in range(m))
        x = cat([_along(x, axis, cell).mean(axis, keepdim=True) for cell in cells], axis)
    return x
