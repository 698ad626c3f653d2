"""Norms of each sample by itself. They store their input, and normalise it again in backward."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape
from minigrad.core import Tensor, apply
from minigrad.ops.arguments import RowByRow, as_tensor, check_input, check_weights
from minigrad.ops.arithmetic import product


@dataclass
class LayerNorm(RowByRow):
    """Normalises the last axis. `weight` and `bias` may be the numbers 1 and 0."""

    eps: float
    saves, in_place, precision = ("x", "weight"), True, "half"

    def _centre(self, xp: Backend, x: Array, out: Array) -> Array:
        """Put each row less its mean in `out`, and return the rows' variances."""
        xp.fuse(_subtract, x, x.mean(axis=1, keepdims=True), out)
        return xp.sum_of(product, out, out, axis=1) / x.shape[1]

    def _scale(self, xp: Backend, y: Array, var: Array, weight: Any = None, bias: Any = 0) -> None:
        y *= 1 / xp.sqrt(var + self.eps)
        if weight is not None:
            y *= weight
            y += bias

    def forward(
        self, xp: Backend, x: Array, weight: Array, bias: Array, out: Array = None
    ) -> Array:
        out = xp.empty(x.shape, x.dtype) if out is None else out
        for x_rows, y in xp.rows(x, out):
            xp.fuse(self._scale, y, self._centre(xp, x_rows, y), weight, bias)
        return out

    def backward(
        self, xp: Backend, grad: Array, x: Array, weight: Array, out: Array = None
    ) -> Array:
        out, width = xp.empty(x.shape, x.dtype) if out is None else out, x.shape[-1]
        grad_weight, grad_bias = xp.zeros(width, x.dtype), xp.zeros(width, x.dtype)
        for g, x_rows, out_rows in xp.rows(grad, x, out):
            unit = xp.empty(x_rows.shape, x_rows.dtype)
            var = self._centre(xp, x_rows, unit)
            xp.fuse(self._scale, unit, var)
            grad_weight += xp.sum_of(product, g, unit, axis=0)[0]
            grad_bias += xp.total(g, (0,))[0]
            xp.fuse(_multiply, g, weight, out_rows)
            along = xp.sum_of(product, out_rows, unit, axis=1) / width
            xp.fuse(self._chain, out_rows, unit, out_rows.mean(axis=1, keepdims=True), along, var)
        return out, grad_weight, grad_bias

    def _chain(
        self, xp: Backend, g: Array, unit: Array, mean: Array, along: Array, var: Array
    ) -> None:
        """Take from g what would move the mean or the variance, since normalising undoes that."""
        g -= mean
        g -= unit * along
        self._scale(xp, g, var)


def _subtract(xp: Backend, a: Array, b: Array, out: Array) -> None:
    xp.subtract(a, b, out=out)


def _multiply(xp: Backend, a: Array, b: Array, out: Array) -> None:
    xp.multiply(a, b, out=out)


def affine(weight: Tensor | None, bias: Tensor | None) -> tuple[Any, Any]:
    return 1 if weight is None else weight.flatten(), 0 if bias is None else bias.flatten()


def _rows(name: str, x: Tensor, shape: Shape, weight: Any, bias: Any) -> Tensor:
    """x, with its last dims, which must have this shape, as one."""
    check_weights(name, weight, bias, weight is None or weight.shape == shape, shape)
    fits = as_tensor(x).shape[-len(shape) :] == shape
    check_input(name, x, weight, fits, f"(..., {', '.join(map(str, shape))})")
    return x.flatten(-len(shape))


def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample over its last dims. It stores its input."""
    rows = _rows("layer_norm", x, tuple(normalized_shape), weight, bias)
    return apply(LayerNorm(eps), rows, *affine(weight, bias)).reshape(x.shape)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample's channels, in `num_groups` groups."""
    fits = as_tensor(x).ndim > 1 and num_groups > 0 and x.shape[1] % num_groups == 0
    fits = fits and all(p is None or p.shape == x.shape[1:2] for p in (weight, bias))
    check_input("group_norm", x, weight, fits, f"(N, C, ...), with C in {num_groups} equal groups")
    width = math.prod(x.shape[1:]) // num_groups
    groups = x.reshape(len(x), num_groups, width)
    y = layer_norm(groups, [width], eps=eps).reshape(x.shape)
    by_channel = (x.shape[1], *[1] * (x.ndim - 2))
    y = y if weight is None else y * weight.reshape(by_channel).to(y.dtype)
    return y if bias is None else y + bias.reshape(by_channel).to(y.dtype)


@dataclass
class RmsNorm(RowByRow):
    """LayerNorm with no mean and no bias. `weight` may be the number 1."""

    eps: float
    saves, precision = ("x", "weight"), "half"

    def _factor(self, xp: Backend, x: Array) -> Array:
        return 1 / xp.sqrt(xp.sum_of(product, x, x, axis=1) / x.shape[1] + self.eps)

    def forward(self, xp: Backend, x: Array, weight: Array) -> Array:
        out = xp.empty(x.shape, x.dtype)
        for x_rows, y in xp.rows(x, out):
            xp.multiply(x_rows, self._factor(xp, x_rows), out=y)
            y *= weight
        return out

    def backward(self, xp: Backend, grad: Array, x: Array, weight: Array) -> Array:
        out, grad_weight = xp.empty(x.shape, x.dtype), xp.zeros(x.shape[-1], x.dtype)
        for g, x_rows, out_rows in xp.rows(grad, x, out):
            factor = self._factor(xp, x_rows)
            unit = x_rows * factor
            grad_weight += xp.sum_of(product, g, unit, axis=0)[0]
            xp.multiply(g, weight, out=out_rows)
            unit *= xp.sum_of(product, out_rows, unit, axis=1) / x.shape[-1]
            out_rows -= unit  # normalising undoes any change of length
            out_rows *= factor
        return out, grad_weight


def rms_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide each sample by the root of its mean square, over its last dims. It stores x."""
    rows = _rows("rms_norm", x, tuple(normalized_shape), weight, None)
    eps = float(np.finfo("d" if x.dtype.itemsize == 8 else "f").eps) if eps is None else eps
    return apply(RmsNorm(eps), rows, affine(weight, None)[0]).reshape(x.shape)
