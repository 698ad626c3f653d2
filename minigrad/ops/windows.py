"""Convolution and pooling: ops that slide a window over (N, C, H, W) images.

They take a few images at a time, with their axes in the order that suits the device.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape
from minigrad.backends.windows import Window
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_tensor, check_input, check_weights

COLUMN_BYTES = 1024 * 1024  # with less at a time, a matrix product is slow


class Sliding(Window, Op):
    """An op with a window."""

    def independent_axis(self, images: Shape, *weights: Shape) -> Any:
        return 0, *[None] * len(weights), 0


Pair = int | Sequence[int]


def pair_of(value: Pair) -> tuple[int, ...]:
    pair = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2 or not all(isinstance(n, int | np.integer) for n in pair):
        raise ValueError(f"Give a size as a whole number or a pair of them, not {value!r}.")
    return pair


def _slide(op: Sliding, x: Tensor, *weights: Any) -> Tensor:
    if min(*op.kernel, *op.stride, *op.dilation) < 1 or min(op.padding) < 0:
        raise ValueError(f"Use sizes and strides of 1 or more, and no negative padding, not {op}.")
    if min(op.result_size(x.shape)) < 1:
        raise ShapeError(
            f"A window of {op.kernel} does not fit in images of {x.shape[2:]}. Use larger images "
            "or more padding."
        )
    return apply(op, x, *weights)


@dataclass
class Conv2d(Sliding):
    """Lays each window out as a column, and multiplies by the weights ("im2col").

    The columns are several times the size of the images, so they are never saved.
    """

    groups: int
    saves, only_for = ("x", "weight"), {"x": "weight", "weight": "x"}
    precision = "half"

    def _batches(self, xp: Backend, x_shape: Shape, weight_shape: Shape) -> Iterator[slice]:
        window = x_shape[1] * math.prod(self.kernel)
        per_image = max(window, weight_shape[0]) * math.prod(self.result_size(x_shape))
        # Each chunk reads all the weights, so large weights deserve large chunks.
        least = max(COLUMN_BYTES, 4 * math.prod(weight_shape))
        return xp.chunks(x_shape[0], 4 * per_image, least, alike=True)

    def _matrices(self, x: Array, rows: int) -> Array:
        """`x` as a matrix for each group. One group is no batch, since CuPy copies batches."""
        if self.groups == 1:
            return x.reshape(rows, -1)
        return x.reshape(self.groups, rows // self.groups, -1)

    def _columns(self, xp: Backend, x: Array) -> Array:
        return self._matrices(xp.unfold(self, x), x.shape[1] * math.prod(self.kernel))

    def forward(self, xp: Backend, x: Array, weight: Array, bias: Array) -> Array:
        y = xp.empty((len(x), len(weight), *self.result_size(x.shape)), x.dtype)
        matrix = self._matrices(weight, len(weight))
        for images in self._batches(xp, x.shape, weight.shape):
            target = y[images].transpose(*xp.image_axes)
            target[...] = (matrix @ self._columns(xp, x[images])).reshape(target.shape)
        if bias is not None:
            y += bias[:, None, None]
        return y

    def backward(self, xp: Backend, grad: Array, x: Array, weight: Array) -> Array:
        x_shape, weight_shape = self.shapes[:2]
        grad_x = xp.empty(x_shape, grad.dtype) if self.needs[0] else None
        grad_weight = None
        for images in self._batches(xp, x_shape, weight_shape):
            g = self._matrices(grad[images].transpose(*xp.image_axes).copy(), weight_shape[0])
            if self.needs[1] and grad_weight is None:
                grad_weight = g @ self._columns(xp, x[images]).swapaxes(-1, -2)
            elif self.needs[1]:
                grad_weight += g @ self._columns(xp, x[images]).swapaxes(-1, -2)
            if grad_x is not None:
                transposed = self._matrices(weight, len(weight)).swapaxes(-1, -2)
                shape = self.columns_shape(xp, grad_x[images].shape)
                xp.fold(self, (transposed @ g).reshape(shape), grad_x[images])
        if grad_weight is not None:
            grad_weight = grad_weight.reshape(weight_shape)
        elif self.needs[1]:  # an empty batch
            grad_weight = xp.zeros(weight_shape, grad.dtype)
        return grad_x, grad_weight, xp.total(grad, (0, 2, 3)).reshape(-1) if self.needs[2] else None


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve (N, C, H, W) images with (out, C / groups, height, width) weights. It stores x."""
    fits = weight.ndim == 4 and groups > 0 and len(weight) % groups == 0
    check_weights("conv2d", weight, bias, fits, weight.shape[:1])
    channels = weight.shape[1] * groups
    fits = as_tensor(x).ndim == 4 and x.shape[1] == channels
    check_input("conv2d", x, weight, fits, f"(N, {channels}, H, W)")
    op = Conv2d(weight.shape[2:], pair_of(stride), pair_of(padding), pair_of(dilation), groups)
    return _slide(op, x, weight, bias)


@dataclass
class ConvTranspose2d(Conv2d):
    """A convolution run backwards: its forward is Conv2d's derivative, and the other way round."""

    size: Shape  # the result's height and width

    def _forwards(self, images: Shape, weight: Shape, needs: tuple[bool, bool]) -> Conv2d:
        conv = Conv2d(self.kernel, self.stride, self.padding, self.dilation, self.groups)
        conv.shapes, conv.needs = (images, weight), (*needs, False)
        return conv

    def forward(self, xp: Backend, x: Array, weight: Array, bias: Array) -> Array:
        shape = len(x), weight.shape[1] * self.groups, *self.size
        y = self._forwards(shape, weight.shape, (True, False)).backward(xp, x, None, weight)[0]
        if bias is not None:
            y += bias[:, None, None]
        return y

    def backward(self, xp: Backend, grad: Array, x: Array, weight: Array) -> Array:
        conv = self._forwards(grad.shape, self.shapes[1], (False, True))
        grad_x = conv.forward(xp, grad, weight, None) if self.needs[0] else None
        grad_weight = conv.backward(xp, x, grad, None)[1] if self.needs[1] else None
        return grad_x, grad_weight, xp.total(grad, (0, 2, 3)).reshape(-1) if self.needs[2] else None


def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    """Enlarge (N, C, H, W) images with (C, out / groups, height, width) weights. It stores x."""
    fits = weight.ndim == 4 and groups > 0 and len(weight) % groups == 0
    check_weights("conv_transpose2d", weight, bias, fits, (weight.size(1) * groups,))
    fits = as_tensor(x).ndim == 4 and x.shape[1] == len(weight)
    check_input("conv_transpose2d", x, weight, fits, f"(N, {len(weight)}, H, W)")
    window = weight.shape[2:], pair_of(stride), pair_of(padding), pair_of(dilation)
    axes = zip(x.shape[2:], *window, pair_of(output_padding))
    size = tuple((n - 1) * s - 2 * p + d * (k - 1) + extra + 1 for n, k, s, p, d, extra in axes)
    op = ConvTranspose2d(*window, groups, size)
    is_sound = min(*size, *op.stride, *op.dilation) >= 1 and min(op.padding) >= 0
    if not is_sound or op.result_size(size) != x.shape[2:]:
        raise ShapeError(
            f"These settings would give images of {size}. Use strides of 1 or more, less padding, "
            "and an output_padding below the stride."
        )
    return apply(op, x, weight, bias)


def _pool(kind: Any, x: Tensor, size: Pair, stride: Pair | None, padding: Pair) -> Tensor:
    op = kind(pair_of(size), pair_of(size if stride is None else stride), pair_of(padding), (1, 1))
    check_input(op.name, x, None, as_tensor(x).ndim == 4, "(N, C, H, W)")
    if any(2 * p > k for p, k in zip(op.padding, op.kernel)):
        raise ValueError(f"Pad by at most half of the window {op.kernel}, not by {op.padding}.")
    return _slide(op, x)


def _planes(xp: Backend, *arrays: Array) -> Iterator[list[Array]]:
    """Pooling treats every channel of every image alike: a few at a time, as (n, 1, H, W)."""
    stacks = [a.reshape(a.shape[0] * a.shape[1], 1, *a.shape[2:]) for a in arrays]
    plane_bytes = 4 * math.prod(arrays[0].shape[2:])
    for planes in xp.chunks(len(stacks[0]), plane_bytes, COLUMN_BYTES, alike=True):
        yield [stack[planes] for stack in stacks]


class MaxPool2d(Sliding):
    """Finds the winners again in backward. PyTorch saves their indices, at 8 bytes each."""

    saves = ("x",)

    def forward(self, xp: Backend, x: Array) -> Array:
        y = xp.empty((*x.shape[:2], *self.result_size(x.shape)), x.dtype)
        for x_planes, y_planes in _planes(xp, x, y):
            target = y_planes.transpose(*xp.image_axes)
            target[...] = reduce(xp.maximum, self.taps(xp, x_planes, -math.inf))
        return y

    def backward(self, xp: Backend, grad: Array, x: Array) -> Array:
        grad_x = xp.empty(x.shape, x.dtype)
        for planes in _planes(xp, x, grad, grad_x):
            self._send_to_winners(xp, *planes)
        return grad_x

    def _send_to_winners(self, xp: Backend, x: Array, grad: Array, out: Array) -> None:
        taps = self.taps(xp, x, -math.inf)
        best, unclaimed = reduce(xp.maximum, taps), grad.transpose(*xp.image_axes).copy()
        inside, grad_taps = self.canvas(xp, out, 0)
        for tap, grad_tap in zip(taps, grad_taps):
            xp.fuse(self._claim, tap, best, unclaimed, grad_tap)
        out[...] = inside

    def _claim(self, xp: Backend, tap: Array, best: Array, unclaimed: Array, grad: Array) -> None:
        """In a tie, the first tap takes all of the gradient."""
        claimed = unclaimed * (tap == best)
        grad += claimed
        unclaimed -= claimed


def max_pool2d(
    x: Tensor, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0
) -> Tensor:
    """The largest pixel of each window. It stores its input."""
    return _pool(MaxPool2d, x, kernel_size, stride, padding)


class AvgPool2d(Sliding):
    def forward(self, xp: Backend, x: Array) -> Array:
        y = xp.empty((*x.shape[:2], *self.result_size(x.shape)), x.dtype)
        for x_planes, y_planes in _planes(xp, x, y):
            target = y_planes.transpose(*xp.image_axes)
            target[...] = reduce(xp.add, self.taps(xp, x_planes, 0))
        y /= math.prod(self.kernel)
        return y

    def backward(self, xp: Backend, grad: Array) -> Array:
        grad_x = xp.empty(self.shapes[0], grad.dtype)
        for out, g in _planes(xp, grad_x, grad):
            inside, taps = self.canvas(xp, out, 0)
            share = g.transpose(*xp.image_axes) / len(taps)
            for tap in taps:
                tap += share
            out[...] = inside
        return grad_x


def avg_pool2d(
    x: Tensor, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0
) -> Tensor:
    """The mean of each window, padding included. It stores nothing."""
    return _pool(AvgPool2d, x, kernel_size, stride, padding)
