"""Matrix products. Each factor is stored only for the other's gradient."""

import math
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops import arguments


class Matmul(Op):
    """Both inputs have two axes or more; the leading ones broadcast."""

    saves, only_for = ("a", "b"), {"a": "b", "b": "a"}
    precision = "half"

    def independent_axis(self, a: Shape, b: Shape) -> Any:
        if batch := np.broadcast_shapes(a[:-2], b[:-2]):
            return [batch.index(max(batch)) - len(batch) - 2] * 3
        return 0, None, 0

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return a @ b

    def backward(self, xp: Backend, grad: Array, a: Array, b: Array) -> Array:
        grad_a = grad @ b.swapaxes(-1, -2) if self.needs[0] else None
        grad_b = a.swapaxes(-1, -2) @ grad if self.needs[1] else None
        return grad_a, grad_b


def matmul(x: Tensor, other: Any) -> Tensor:
    """x @ other. Each factor is stored for the other's gradient."""
    other = arguments.operand(x, other)
    shape = getattr(other, "shape", ())
    if not (x.ndim and shape) or x.shape[-1] != shape[-2 if shape[1:] else 0]:
        raise ShapeError(
            f"Cannot multiply the matrices {x.shape} and {shape}: the first's rows must be "
            "as long as the second's columns. Is a `.T` or a `flatten` missing?"
        )
    if x.ndim == 1:
        return (x[None] @ other).squeeze(-2 if other.ndim > 1 else -1)
    if other.ndim == 1:
        return (x @ other[:, None]).squeeze(-1)
    if x.shape[:-2] != shape[:-2]:
        arguments.broadcast(
            "multiply batches of", np.empty(x.shape[:-2], []), np.empty(shape[:-2], [])
        )
    dtype = arguments.common_dtype(x, other)
    return apply(Matmul(), x.to(dtype), other.to(dtype))


def rmatmul(x: Tensor, other: Any) -> Tensor:
    """other @ x."""
    return arguments.operand(x, other).matmul(x)


class Linear(arguments.RowByRow):
    """x @ weight.T + bias, as one op so that the product is not kept beside the sum."""

    saves, only_for = ("x", "weight"), {"x": "weight", "weight": "x"}
    precision = "half"

    def forward(self, xp: Backend, x: Array, weight: Array, bias: Array) -> Array:
        y = _table(x) @ weight.T
        if bias is not None:
            y += bias
        return y.reshape(*x.shape[:-1], len(weight))

    def backward(self, xp: Backend, grad: Array, x: Array, weight: Array) -> Array:
        grad = _table(grad)
        grad_x = (grad @ weight).reshape(self.shapes[0]) if self.needs[0] else None
        grad_weight = grad.T @ _table(x) if self.needs[1] else None
        return grad_x, grad_weight, xp.total(grad, (0,))[0] if self.needs[2] else None


def _table(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. It stores its input."""
    arguments.check_weights("linear", weight, bias, weight.ndim == 2, weight.shape[:1])
    fits = arguments.as_tensor(x).shape[-1:] == weight.shape[1:]
    arguments.check_input("linear", x, weight, fits, f"(..., {weight.shape[-1]})")
    return apply(Linear(), x, weight, bias)
