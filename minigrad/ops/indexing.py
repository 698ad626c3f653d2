"""Picking items: by slices, which give views, and by index tensors and masks, which copy."""

import math
import operator
from collections import namedtuple
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape, is_half
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_tensor, axis_of, operand
from minigrad.ops.host import upload
from minigrad.ops.sharing import apply_view


@dataclass
class Index(Op):
    """`x[key]`. Index arrays are further inputs, and `key` has an `Index.ARRAY` for each.

    With only slices and integers the result is a view; with an index array it is a copy.
    """

    key: tuple[Any, ...]
    lengths: tuple[int, ...]  # of the axis that each index array picks from

    precision = "exact"
    ARRAY = "array"
    from_end = True  # whether -1 means the last item
    complaint = "Index {{}} is out of range: this axis has {n} items, so use 0 to {last}."

    def check(self, xp: Backend, indices: Sequence[Array]) -> None:
        """CuPy wraps an index that is out of range, so we look for ourselves."""
        for index, n in zip(indices, self.lengths):
            wrong = (index < (-n if self.from_end else 0)) | (index >= n)
            xp.refuse(wrong, index, self.complaint.format(n=n, last=n - 1))

    def full_key(self, xp: Backend, indices: Sequence[Array]) -> tuple[Any, ...]:
        arrays = iter(indices)
        return tuple(next(arrays) if part is self.ARRAY else part for part in self.key)

    def forward(self, xp: Backend, x: Array, *indices: Array) -> Array:
        self.check(xp, indices)
        return x[self.full_key(xp, indices)]

    def backward(self, xp: Backend, grad: Array, *indices: Array) -> Array:
        if indices and is_half(grad.dtype):  # an index may repeat, which makes a long sum
            grad = grad.astype(xp.float32)
        grad_x = xp.zeros(self.shapes[0], grad.dtype)
        if indices:
            xp.scatter_add(grad_x, self.full_key(xp, indices), grad)
        else:
            grad_x[self.key] = grad
        return grad_x, *(None for _ in indices)

    def _select(self, values: Sequence[Any]) -> list[Any]:
        return list(values[1:-1])

    def _signature(self) -> Any:
        return type(self), repr(self.key), self.shapes  # a slice cannot be hashed


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`."""
    x, key, lengths, indices = locate(x, key)
    return apply_view(Index(key, lengths), x, *indices)


def iterate(x: Tensor) -> Iterator[Tensor]:
    """`iter(x)`: a view of each row."""
    return (x[i] for i in range(len(x)))


def split(x: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`, of one length or of the given lengths."""
    axis, n, sizes = axis_of(x, dim), x.size(dim), split_size
    if not isinstance(sizes, Sequence):
        sizes = [min(sizes, n - i) for i in range(0, n or 1, sizes)] if sizes > 0 else [-1]
    if sum(sizes) != n or min(sizes) < 0:
        raise ShapeError(f"Cannot split {n} items by {split_size}: use sizes that add to {n}.")
    spans = pairwise(accumulate(sizes, initial=0))
    return tuple(x[(slice(None),) * axis + (slice(*span),)] for span in spans)


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`; the last may be shorter."""
    if chunks < 1:
        raise ValueError(f"chunks must be 1 or more, not {chunks}.")
    return x.split(math.ceil(x.size(dim) / chunks) or [0] * chunks, dim)


_MaskAxis = namedtuple("_MaskAxis", ["places", "length"])


def locate(x: Tensor, key: Any) -> tuple[Tensor, tuple[Any, ...], Shape, list[Any]]:
    """What to index, an `Index` op's two attributes, and its index tensors."""
    parts = [p for part in (key if type(key) is tuple else [key]) for p in _parts(x, part)]
    used = sum(part is not None and part is not ... for part in parts)
    if used > x.ndim:
        raise IndexError(f"A tensor of shape {x.shape} takes {x.ndim} indices at most.")
    dots = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    parts[dots : dots + 1] = [slice(None)] * (x.ndim - used)
    for place, n in zip([i for i, part in enumerate(parts) if part is not None], x.shape):
        if isinstance(mask := parts[place], _MaskAxis):
            if mask.length != n:
                raise IndexError(f"A mask of length {mask.length} cannot pick from {n} items.")
            parts[place] = upload(mask.places, np.int64, x.device, copy=False)
    if any(isinstance(part, Tensor) and part.ndim for part in parts):
        parts = [int(p) if isinstance(p, Tensor) and not p.ndim else p for p in parts]
    indices = [part for part in parts if isinstance(part, Tensor)]
    if indices and any(isinstance(part, int) for part in parts):
        # PyTorch takes the integers first. NumPy would order the result's axes differently.
        x = x[tuple(p if isinstance(p, int) else slice(None) for p in parts if p is not None)]
        return locate(x, tuple(part for part in parts if not isinstance(part, int)))
    axes = zip([part for part in parts if part is not None], x.shape)
    lengths = tuple(n for part, n in axes if isinstance(part, Tensor))
    key = [Index.ARRAY if isinstance(part, Tensor) else part for part in parts]
    return x, (*key, ...), lengths, indices


def _parts(x: Tensor, part: Any) -> list[Any]:
    """One part of a key, as integers, slices and index tensors. A mask gives one per axis."""
    if part is None or part is ...:
        return [part]
    if isinstance(part, slice):
        bounds = part.start, part.stop, part.step
        return [slice(*(n if n is None else operator.index(n) for n in bounds))]
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return [int(part)]
    if not isinstance(part, Tensor):
        part = np.asarray(part, None if np.size(part) else np.int64)
    if part.dtype == np.uint8 or (part.dtype == np.bool and not part.ndim):
        raise IndexError(
            f"An index of {part.dtype} and shape {part.shape} could mean places or a mask. Use "
            "`.long()` for places, and `.bool()` with one dim or more for a mask."
        )
    if part.dtype == np.bool:
        mask = np.asarray(part)
        grids: Any = np.indices(mask.shape, np.int64, sparse=True)
        places = (np.broadcast_to(grid, mask.shape)[mask] for grid in grids)
        return list(map(_MaskAxis, places, mask.shape))
    if part.dtype.kind not in "iu":
        raise IndexError(f"Indices must be integers or bools, not {part.dtype}. Use `.long()`.")
    return [operand(x, part).to(x.device)]


class Embedding(Index):
    """Rows of a table."""

    from_end = False
    complaint = (
        "The id {{}} is out of range: this embedding has {n} rows, so ids run from 0 to {last}. "
        "Use the tokenizer that goes with the model, or a larger embedding."
    )


def embedding(ids: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `ids` name. The row `padding_idx` gets no gradient."""
    if as_tensor(ids).dtype.kind not in "iu":
        raise ShapeError(f"Ids must be integers, not {ids.dtype}. Call `.long()` on them.")
    rows = apply(Embedding((Index.ARRAY,), (len(weight),)), weight, ids)
    if padding_idx is None:
        return rows
    return rows.where((ids != range(len(weight))[padding_idx]).unsqueeze(-1), rows.detach())


class Gather(Index):
    """One index array picks along its axis. Along the others, each item keeps its place."""

    from_end = False

    def full_key(self, xp: Backend, indices: Sequence[Array]) -> tuple[Any, ...]:
        (index,) = indices
        places = [xp.arange(n).reshape(n, *[1] * i) for i, n in enumerate(index.shape[::-1])][::-1]
        return tuple(index if part is self.ARRAY else at for part, at in zip(self.key, places))


def gather(x: Tensor, dim: int, index: Any) -> Tensor:
    """For each place in `index`, the item there, but with `index`'s value along `dim`."""
    axis = axis_of(x, dim)
    excess = [i != axis and m > n for i, (m, n) in enumerate(zip(index.shape, x.shape))]
    if index.ndim != x.ndim or any(excess) or index.dtype.kind not in "iu":
        raise ShapeError(
            f"Cannot gather from {x.shape} by {index.shape} {index.dtype}. Use integers, "
            f"with as many dims, and no longer in any but dim {dim}."
        )
    key = tuple(Index.ARRAY if i == axis else None for i in range(x.ndim))
    return apply(Gather(key, x.shape[axis : axis + 1]), x, index)
