"""Softmax and its logarithm: a few rows at a time, or for rows that arrive a tile at a time."""

import numpy as np

from minigrad.backends import Array, Backend
from minigrad.core import Tensor, apply
from minigrad.ops.arguments import RowByRow, floating
from minigrad.ops.arithmetic import product


def exp_less(xp: Backend, x: Array, top: Array, out: Array = None) -> Array:
    """exp(x - top). With each row's maximum as `top`, exp cannot overflow."""
    out = xp.subtract(x, top, out=out)
    return xp.exp(out, out=out)


def softmax_into(xp: Backend, x: Array, out: Array) -> None:
    xp.fuse(exp_less, x, x.max(axis=1, keepdims=True), out)
    out /= out.sum(axis=1, keepdims=True)


def top_and_log_sum(xp: Backend, x: Array) -> tuple[Array, Array]:
    """Two numbers for each row, such that log softmax(x) = x - top - log_sum."""
    top = x.max(axis=1, keepdims=True)
    return top, xp.log(xp.sum_of(exp_less, x, top, axis=1))


class Softmax(RowByRow):
    saves, in_place = ("result",), True

    def forward(self, xp: Backend, x: Array, out: Array = None) -> Array:
        out = xp.empty(x.shape, x.dtype) if out is None else out
        for x_rows, out_rows in xp.rows(x, out):
            softmax_into(xp, x_rows, out_rows)
        return out

    def backward(self, xp: Backend, grad: Array, result: Array, out: Array = None) -> Array:
        out = xp.empty(grad.shape, grad.dtype) if out is None else out
        for g, y, out_rows in xp.rows(grad, result, out):
            xp.fuse(self._chain, g, y, xp.sum_of(product, g, y, axis=1), out_rows)
        return out

    def _chain(self, xp: Backend, grad: Array, y: Array, mean_grad: Array, out: Array) -> None:
        xp.subtract(grad, mean_grad, out=out)
        out *= y


def softmax(x: Tensor, dim: int) -> Tensor:
    """exp(x), scaled to sum to 1 along `dim`. It stores its result."""
    return apply(Softmax(), floating(x).transpose(dim, -1)).transpose(dim, -1)


class LogSoftmax(RowByRow):
    saves, in_place, precision = ("result",), True, "single"

    def forward(self, xp: Backend, x: Array, out: Array = None) -> Array:
        out = xp.empty(x.shape, x.dtype) if out is None else out
        for x_rows, out_rows in xp.rows(x, out):
            xp.fuse(self._shift, x_rows, *top_and_log_sum(xp, x_rows), out_rows)
        return out

    def _shift(self, xp: Backend, x: Array, top: Array, log_sum: Array, out: Array) -> None:
        xp.subtract(x, top, out=out)
        out -= log_sum

    def backward(self, xp: Backend, grad: Array, result: Array, out: Array = None) -> Array:
        out = xp.empty(grad.shape, grad.dtype) if out is None else out
        for g, y, out_rows in xp.rows(grad, result, out):
            xp.fuse(self._chain, g, y, g.sum(axis=1, keepdims=True), out_rows)
        return out

    def _chain(self, xp: Backend, grad: Array, y: Array, total_grad: Array, out: Array) -> None:
        xp.subtract(grad, xp.exp(y) * total_grad, out=out)


def log_softmax(x: Tensor, dim: int) -> Tensor:
    """The logarithm of softmax, without overflow. It stores its result."""
    return apply(LogSoftmax(), floating(x).transpose(dim, -1)).transpose(dim, -1)


def wide_dtype(*arrays: Array) -> np.dtype:
    """The dtype to compute a tile in. Sixteen bits are enough to store numbers, not to sum them."""
    return np.dtype(np.float64 if any(x.itemsize == 8 for x in arrays) else np.float32)


def start_softmax(xp: Backend, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Array, Array]:
    """The running softmax's two numbers for each row, before any score has been seen.

    `top` is the largest score so far, and `total` is the sum of exp(score - top). `top` starts
    at the lowest finite number, because a masked score is -inf, and -inf - -inf would be nan.
    """
    return xp.full((*shape, 1), np.finfo(dtype).min, dtype), xp.zeros((*shape, 1), dtype)


def advance_softmax(xp: Backend, scores: Array, top: Array, total: Array) -> Array:
    """Take one more tile into `top` and `total`, and turn its scores into exp(score - top).

    Whatever was summed under the old `top` must be multiplied by the factor that this returns.
    """
    new_top = xp.maximum(top, scores.max(axis=-1, keepdims=True))
    xp.fuse(exp_less, scores, new_top, scores)
    factor = xp.exp(top - new_top)
    total *= factor
    total += scores.sum(axis=-1, keepdims=True)
    top[...] = new_top
    return factor
