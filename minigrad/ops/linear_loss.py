"""A language model's last layer and its loss as one op, so that the logits never exist whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from minigrad.backends import Array, Backend
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_tensor, check_input, check_weights
from minigrad.ops.losses import counted_labels, reduce_losses
from minigrad.ops.softmax import advance_softmax, exp_less, start_softmax, wide_dtype


@dataclass
class LinearCrossEntropy(Op):
    """The loss of each row of x. Both passes make the logits one tile, rows × classes, at a time.

    It widens 16-bit inputs itself, and its losses are never 16-bit, so autocast leaves it be.
    """

    ignore_index: int
    extras, precision = ("top", "total"), "exact"
    saves = ("x", "weight", "bias", "labels", "top", "total")

    def forward(self, xp: Backend, x: Array, weight: Array, bias: Array, labels: Array) -> Array:
        counted = counted_labels(xp, labels, len(weight), self.ignore_index)
        wide = wide_dtype(x, weight)
        top, total = start_softmax(xp, (len(x),), wide)
        right = xp.zeros(len(x), wide)  # the logit of each row's label
        for classes in _runs(xp, len(weight)):
            w = weight[classes].astype(wide, copy=False)
            for rows in _runs(xp, len(x)):
                logits = _logits(x[rows].astype(wide, copy=False), w, bias, classes)
                is_here, places = _find(xp, labels[rows], classes)
                right[rows] += xp.where(is_here, logits[places], 0)
                advance_softmax(xp, logits, top[rows], total[rows])
                del logits
        return xp.where(counted, top[:, 0] - right + xp.log(total[:, 0]), 0), top, total

    def backward(self, xp: Backend, grad: Array, *saved: Array) -> Array:
        x, weight, bias, labels, top, total = saved
        grad, wide = xp.where(labels != self.ignore_index, grad, 0), top.dtype
        share = grad[:, None] / total
        grad_x = xp.zeros(x.shape, wide) if self.needs[0] else None
        grad_weight = xp.empty(weight.shape, weight.dtype) if self.needs[1] else None
        grad_bias = xp.zeros(bias.shape, wide) if self.needs[2] else None
        for classes in _runs(xp, len(weight)):
            w = weight[classes].astype(wide, copy=False)
            grad_w = xp.zeros(w.shape, wide) if self.needs[1] else None
            for rows in _runs(xp, len(x)):
                # The logits' gradient is their softmax, less 1 at the label, times the loss's.
                inputs = x[rows].astype(wide, copy=False)
                tile = _logits(inputs, w, bias, classes)
                xp.fuse(_scaled_softmax, tile, top[rows], share[rows])
                is_here, places = _find(xp, labels[rows], classes)
                tile[places] -= xp.where(is_here, grad[rows], 0)
                if grad_x is not None:
                    grad_x[rows] += tile @ w
                if grad_w is not None:
                    grad_w += tile.T @ inputs
                if grad_bias is not None:
                    grad_bias[classes] += tile.sum(axis=0)
                del tile
            if grad_weight is not None:
                grad_weight[classes] = grad_w
        return grad_x, grad_weight, grad_bias, None


def _runs(xp: Backend, count: int) -> Iterator[slice]:
    """One side of the tiles: 1,024 on a CPU and 2,048 on a GPU, to keep the products efficient."""
    return xp.runs(count, max(1, min(xp.chunk_bytes // 128, 2048)), alike=True)


def _logits(x: Array, w: Array, bias: Array, classes: slice) -> Array:
    logits = x @ w.T
    if bias is not None:
        logits += bias[classes]
    return logits


def _find(xp: Backend, labels: Array, classes: slice) -> tuple[Array, tuple[Array, Array]]:
    """Which rows have their label in this tile, and where. The others point to column 0."""
    is_here = (labels >= classes.start) & (labels < classes.stop)
    return is_here, (xp.arange(len(labels)), (labels - classes.start) * is_here)


def _scaled_softmax(xp: Backend, logits: Array, top: Array, share: Array) -> None:
    exp_less(xp, logits, top, logits)
    logits *= share


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`, without the logits.

    It stores its input and two numbers for each row. Backward computes the logits again, which
    makes four matrix products in place of three. The loss of 16-bit inputs is float32.

    Args:
        input: (..., width).
        linear_weight: (classes, width).
        target: (...), the class of each row.
        linear_bias: (classes,).
        reduction: "mean", over the labels that are not ignored; "sum"; or "none".
        ignore_index: the label of rows to leave out. None means -100.

    >>> F.linear_cross_entropy(mg.ones(1, 1), mg.tensor([[1000.0], [0.0]]), mg.tensor([1]))
    tensor(1000.)
    """
    name, weight = "linear_cross_entropy", as_tensor(linear_weight)
    check_weights(name, weight, linear_bias, weight.ndim == 2, weight.shape[:1])
    fits = as_tensor(input).shape[-1:] == weight.shape[1:]
    check_input(name, input, None, fits, f"(..., {weight.shape[1]})")
    if as_tensor(target).shape != input.shape[:-1] or target.dtype.kind not in "iu":
        raise ShapeError(
            f"An input of shape {input.shape} needs integer labels of shape {input.shape[:-1]}, "
            f"not {target.dtype} of shape {target.shape}. Use `.long()` and `.reshape(...)`."
        )
    ignore_index, labels = -100 if ignore_index is None else ignore_index, target.long().flatten()
    rows = input.reshape(math.prod(target.shape), weight.shape[1])
    losses = apply(LinearCrossEntropy(ignore_index), rows, weight, linear_bias, labels)
    count = (labels != ignore_index).sum().clamp(min=1)
    return reduce_losses(losses.reshape(target.shape), reduction, count)
