"""PyTorch's rules for arguments: dtypes, broadcasting, dims and shapes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.backends import Shape, mode
from minigrad.backends.dtypes import FLOATS, is_half, is_real
from minigrad.core import Op, Tensor
from minigrad.errors import ShapeError
from minigrad.ops.host import upload

RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2}
NUMBERS = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(np.float32)}
Dims = int | Sequence[int] | None


def common_dtype(*operands: Any) -> np.dtype:
    """PyTorch's rule. Floats beat integers; among equals, arrays beat 0-d tensors beat numbers."""

    def strength(x: Any) -> tuple[int, int]:
        return RANK[dtype_of(x).kind], 1 + bool(x.ndim) if isinstance(x, Tensor) else 0

    def dtype_of(x: Any) -> np.dtype:
        return x.dtype if isinstance(x, Tensor) else NUMBERS[type(x)]

    strongest = max(map(strength, operands))
    dtypes = {dtype_of(x) for x in operands if strength(x) == strongest}
    if len(dtypes) > 1:  # neither of float16 and bfloat16 holds the other
        dtypes = {NUMBERS[float] if is_half(dtype) else dtype for dtype in dtypes}
    dtype = np.result_type(*dtypes)
    if RANK[dtype.kind] != strongest[0]:
        raise ShapeError("No dtype holds both uint64 and signed integers. Call `.long()` first.")
    return dtype


def broadcast(name: str, *operands: Any) -> Shape:
    """The shape that the operands broadcast to."""
    shapes = [getattr(x, "shape", ()) for x in operands]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"Cannot {name} the shapes {' and '.join(map(str, shapes))}. Counted from the right, "
            "their lengths must be equal or 1: line them up with `reshape` or `unsqueeze`."
        ) from None


def operand(x: Tensor, other: Any) -> Any:
    """`other` as a tensor or a Python number. NumPy's float64 must not spread to a float32 `x`."""
    if isinstance(other, np.generic):
        return other.item()
    if isinstance(other, int) and not -(2**63) <= other < 2**63:  # no GPU has such an integer
        if x.dtype.kind not in FLOATS:
            raise OverflowError(f"{other} does not fit in {x.dtype}. Call `.double()` first.")
        return float(other)
    if isinstance(other, Tensor | int | float):
        return other
    data = np.asarray(other)
    if not is_real(data.dtype):
        raise TypeError(f"Expected a tensor, an array or a number, not {type(other).__name__}.")
    floats = x.dtype if x.dtype.kind in FLOATS else np.float32
    return upload(data, floats if data.dtype.kind in FLOATS else data.dtype, x.device)


def matched(name: str, x: Tensor, other: Any, least: Any = True) -> tuple[Tensor, Any]:
    """Two operands that are known to broadcast, in one dtype, which can also hold `least`."""
    mine, theirs = x._array, other._array if isinstance(other, Tensor) else None
    is_alike = theirs is not None and theirs.shape == mine.shape and theirs.dtype == mine.dtype
    if mine.dtype.kind in FLOATS and (is_alike or type(other) is float):  # as is usual
        return x, other
    other = operand(x, other)
    broadcast(name, x, other)
    dtype = common_dtype(x, other, least)
    return x.to(dtype), other.to(dtype) if isinstance(other, Tensor) else other


def check_range(value: Any, dtype: np.dtype) -> None:
    """Raise if a number that is to be stored as a float would turn into inf."""
    if isinstance(value, int | float) and dtype.kind in FLOATS and 65504 < abs(value) < math.inf:
        with np.errstate(over="ignore"):
            stored = float(np.array(float(value)).astype(dtype))
        if math.isinf(stored):
            raise OverflowError(
                f"{value} is too large for {dtype}. To mask scores, use -1e4, or call `.float()`."
            )


def floating(x: Tensor) -> Tensor:
    """`x`, or for integers and bools, a float32 copy."""
    return x if x._array.dtype.kind in FLOATS else x.float()


def axis_of(x: Tensor, dim: int, extra: int = 0) -> int:
    """`dim` counted from the front, among x's axes and `extra` new ones."""
    if isinstance(dim, bool) or not isinstance(dim, int | np.integer):
        raise TypeError(f"A dim is a whole number, not {dim!r}. Name the argument that you mean.")
    ndim = max(1, x.ndim + extra)
    if not -ndim <= dim < ndim:
        raise IndexError(f"The shape {x.shape} has no dim {dim}. Use {-ndim} to {ndim - 1}.")
    return dim % ndim


def axes_of(x: Tensor, dim: Dims) -> Shape:
    """The axes that one dim, several or None stand for."""
    if dim is None or dim in ((), []):
        return tuple(range(x._array.ndim))
    dims = dim if isinstance(dim, Sequence) else [dim]
    if len(axes := {axis_of(x, dim) for dim in dims}) < len(dims):
        raise ShapeError(f"The dims {dim} name one axis twice. List each once.")
    return tuple(sorted(axes))[: x.ndim]


def as_shape(sizes: Sequence[Any]) -> Shape:
    """Both `f(2, 3)` and `f((2, 3))` are allowed."""
    nested = len(sizes) == 1 and isinstance(sizes[0], Sequence)
    return tuple(map(operator.index, sizes[0] if nested else sizes))


def as_tensor(x: Any) -> Tensor:
    """`x`, which must be a tensor already."""
    if not isinstance(x, Tensor):
        raise TypeError(f"Expected a tensor, not {type(x).__name__}. Wrap it in `mg.tensor(...)`.")
    return x


def check_input(name: str, x: Tensor, weight: Tensor | None, fits: Any, expected: str) -> None:
    """Raise unless a layer's input `fits`, and is of floats no wider than its weight's."""
    if not fits:
        raise ShapeError(
            f"{name} expects an input of shape {expected}, but got {x.shape}. Reshape the input, "
            "or change the layer's sizes."
        )
    widest = 8 if weight is None else max(weight.dtype.itemsize, 4 if mode.autocast else 0)
    if x.dtype.kind not in FLOATS or x.dtype.itemsize > widest:
        raise ShapeError(
            f"{name} got a {x.dtype} input, where it needs floats like its weights. Call "
            "`.float()` on the input, or `.to(dtype)` on both it and the model."
        )


def check_weights(name: str, weight: Any, bias: Any, fits: bool, bias_shape: Shape) -> None:
    """Raise unless a layer's weight `fits`, and its bias has the right shape."""
    if not fits or (bias is not None and bias.shape != bias_shape):
        shapes = " and ".join(str(x.shape) for x in (weight, bias) if x is not None)
        raise ShapeError(f"The parameters {shapes} do not suit this {name}. Let `nn` make them.")


class RowByRow(Op):
    """An op that works along its first input's last axis, and reads any other input whole."""

    def independent_axis(self, x: Shape, *others: Shape) -> Any:
        axis = x.index(max(x[:-1])) if x[1:] else None
        return axis, *[None] * len(others), axis
