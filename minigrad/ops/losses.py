"""Losses."""

import warnings
from dataclasses import dataclass
from typing import Any

from minigrad.backends import Array, Backend, Shape, is_half, mode
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_tensor, floating, matched
from minigrad.ops.arithmetic import Broadcasting
from minigrad.ops.elementwise import softplus
from minigrad.ops.softmax import softmax_into, top_and_log_sum


def reduce_losses(losses: Tensor, reduction: str, count: Any) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
    if reduction == "none":
        return losses
    wide = losses.float() if is_half(losses.dtype) else losses  # a float16 sum would overflow
    total = wide.sum() / (count if reduction == "mean" else 1)
    return total if mode.autocast else total.to(losses.dtype)


def counted_labels(xp: Backend, labels: Array, classes: int, ignore_index: int) -> Array:
    """Which labels are not ignored. It raises if one of those is no class."""
    counted = labels != ignore_index
    message = (
        f"The label {{}} is out of range: the logits have {classes} classes, so labels run "
        f"from 0 to {classes - 1}. Mark items to leave out with {ignore_index}."
    )
    xp.refuse(counted & ((labels < 0) | (labels >= classes)), labels, message)
    return counted


@dataclass
class CrossEntropy(Op):
    """-log softmax(logits)[label] for each row of logits; 0 where the label is ignored."""

    ignore_index: int
    saves, precision = ("logits", "labels"), "single"

    def independent_axis(self, logits: Shape, labels: Shape) -> Any:
        return 0, 0, 0

    def forward(self, xp: Backend, logits: Array, labels: Array) -> Array:
        count, classes = logits.shape
        counted = counted_labels(xp, labels, classes, self.ignore_index)
        labels, losses = labels * counted, xp.empty(count, logits.dtype)
        for run in xp.chunks(count, classes * logits.itemsize, alike=True):
            top, log_sum = top_and_log_sum(xp, logits[run])
            right = logits[run][xp.arange(len(top)), labels[run]]
            losses[run] = xp.where(counted[run], top[:, 0] - right + log_sum[:, 0], 0)
        return losses

    def backward(self, xp: Backend, grad: Array, logits: Array, labels: Array) -> Array:
        counted = labels != self.ignore_index
        labels, grad = labels * counted, xp.where(counted, grad, 0)
        out = xp.empty(logits.shape, logits.dtype)
        for run in xp.chunks(len(logits), logits.shape[1] * logits.itemsize, alike=True):
            p = out[run]
            softmax_into(xp, logits[run], p)
            p[xp.arange(len(p)), labels[run]] -= 1
            p *= grad[run, None]
        return out, None


def cross_entropy(
    logits: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """-log softmax(logits)[target], for (N, classes, ...) logits and (N, ...) integer labels.

    The mean is over the labels that are not `ignore_index`; with none left, it is 0.

    >>> F.cross_entropy(mg.tensor([[1000.0, 0.0]]), mg.tensor([1]))
    tensor(1000.)
    """
    rows = _rows(logits, target)
    losses = apply(CrossEntropy(ignore_index), rows, target.flatten()).reshape(target.shape)
    return reduce_losses(losses, reduction, (target != ignore_index).sum().clamp(min=1))


def _rows(logits: Tensor, target: Tensor) -> Tensor:
    """(N, classes, ...) scores, as a row for each label."""
    shape = as_tensor(logits).shape
    if len(shape) < 2 or as_tensor(target).shape != shape[:1] + shape[2:]:
        raise ShapeError(
            f"Logits of shape {shape} do not go with labels of shape {target.shape}. Use "
            "(N, classes) and (N,); for sequences, `logits.flatten(0, 1)` and `labels.flatten()`."
        )
    if target.dtype.kind not in "iu":
        raise ShapeError(f"Labels are class numbers, not {target.dtype}. Call `.long()` on them.")
    return floating(logits).permute(0, *range(2, len(shape)), 1).flatten(0, -2)


def nll_loss(
    x: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`cross_entropy`, for an x that has been through `log_softmax` already."""
    rows, counted = _rows(x, target), target != ignore_index
    picked = rows.gather(1, target.where(counted, 0).reshape(len(rows), 1)).reshape(target.shape)
    return reduce_losses((-picked).where(counted, 0), reduction, counted.sum().clamp(min=1))


class BinaryCrossEntropy(Broadcasting):
    """As in PyTorch, a logarithm stops at -100, so that the loss and its slope stay finite."""

    saves, precision = ("p", "y"), "single"

    def forward(self, xp: Backend, p: Array, y: Array) -> Array:
        message = "{} is no probability. For logits, use `binary_cross_entropy_with_logits`."
        xp.refuse(~((p >= 0) & (p <= 1)), p, message, ValueError)
        return (y - 1) * xp.maximum(xp.log1p(-p), -100) - y * xp.maximum(xp.log(p), -100)

    def backward(self, xp: Backend, grad: Array, p: Array, y: Array) -> Array:
        by_y = grad * (xp.log1p(-p) - xp.log(p)) if self.needs[1] else None
        return grad * (p - y) / xp.maximum(p * (1 - p), 1e-12), by_y


def _paired(x: Tensor, target: Tensor) -> tuple[Tensor, Any]:
    if as_tensor(x).shape != as_tensor(target).shape:
        raise ShapeError(f"The shapes {x.shape} and {target.shape} differ. Reshape the target.")
    return matched("compare", floating(x), target)


def binary_cross_entropy(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """-log x where the target is 1, and -log(1 - x) where it is 0, for probabilities x."""
    return reduce_losses(apply(BinaryCrossEntropy(), *_paired(x, target)), reduction, x.numel())


def binary_cross_entropy_with_logits(
    x: Tensor, target: Tensor, *, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(x), without overflow."""
    x, target = _paired(x, target)
    return reduce_losses((1 - target) * x + softplus(-x), reduction, x.numel())


def mse_loss(x: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The squared error."""
    squares = (x - target) ** 2
    if x.shape != target.shape:
        warnings.warn(
            f"mse_loss got the shapes {x.shape} and {target.shape}, and broadcast them to "
            f"{squares.shape}, which is rarely what is meant. Reshape one to match the other.",
            stacklevel=2,
        )
    return reduce_losses(squares, reduction, squares.numel())
