"""Attention in tiles, by the method of FlashAttention (Dao et al., 2022). Lesson 14 builds it.

The table of scores, queries × keys, never exists whole. Forward makes one tile of it at a time,
and backward makes each tile again.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend, Shape, mode
from minigrad.core import Op, Tensor, apply
from minigrad.errors import ShapeError
from minigrad.ops.arguments import as_tensor, common_dtype, floating
from minigrad.ops.dropout import check_probability, drop_at
from minigrad.ops.random import next_seed
from minigrad.ops.softmax import advance_softmax, exp_less, start_softmax, wide_dtype

ALL = slice(None)
Block = tuple[slice, ...]  # a slice of each leading axis: some of the samples and heads


@dataclass
class Attention(Op):
    """The arrays have equal numbers of axes, and the leading ones broadcast to the query's.

    It widens 16-bit inputs itself, a tile at a time, so autocast has only to choose `dtype`.
    """

    scale: float
    is_causal: bool
    p: float  # of dropout
    dtype: Any  # of the result
    extras, precision = ("top", "total"), "exact"
    saves = ("query", "key", "value", "mask", "seed", "result", "top", "total")

    def forward(
        self, xp: Backend, query: Array, key: Array, value: Array, mask: Array, seed: int
    ) -> Array:
        shape, wide = (*query.shape[:-1], key.shape[-2]), wide_dtype(query, key, value)
        result = xp.empty((*shape[:-1], value.shape[-1]), self.dtype)
        top, total = start_softmax(xp, shape[:-1], wide)
        for block, rows, column_runs in self._tiles(xp, shape):
            here = (*block, rows)
            starts = _row_starts(xp, shape, here) if self.p else None
            q, mixed = self._scaled(query[here], wide), xp.zeros(result[here].shape, wide)
            for columns in column_runs:
                k, v = (_part(x, *block, columns).astype(wide, copy=False) for x in (key, value))
                weights = self._scores(xp, q, k, mask, here, columns)
                mixed *= advance_softmax(xp, weights, top[here], total[here])
                self._drop(xp, weights, seed, starts, columns)
                mixed += weights @ v
                del weights
            # The top score adds exp(0), so a total is below 1 only for a query that sees no key.
            xp.maximum(total[here], 1, out=total[here])
            mixed /= total[here]
            result[here] = mixed
        return result, top, total

    def backward(self, xp: Backend, grad: Array, *saved: Array) -> Array:
        query, key, value, mask, seed, result, top, total = saved
        shape, wide = (*result.shape[:-1], key.shape[-2]), top.dtype
        grads = [xp.zeros(s, wide) if need else None for s, need in zip(self.shapes, self.needs)]
        grad_query, grad_key, grad_value, grad_mask, _ = grads
        for block, rows, column_runs in self._tiles(xp, shape):
            here = (*block, rows)
            starts = _row_starts(xp, shape, here) if self.p else None
            # Dividing g by the total is cheaper than dividing every tile of weights by it.
            q, g = self._scaled(query[here], wide), grad[here] / total[here]
            # Softmax's derivative needs the mean of each row's gradients, weighted by the row.
            mean_grad = (g * result[here]).sum(axis=-1, keepdims=True)
            for columns in column_runs:
                k, v = (_part(x, *block, columns).astype(wide, copy=False) for x in (key, value))
                weights = self._scores(xp, q, k, mask, here, columns)
                xp.fuse(exp_less, weights, top[here], weights)
                grad_scores = g @ v.swapaxes(-1, -2)
                self._drop(xp, grad_scores, seed, starts, columns)
                xp.fuse(_through_softmax, grad_scores, weights, mean_grad)
                if grad_value is not None:
                    self._drop(xp, weights, seed, starts, columns)
                    _add(grad_value, (*block, columns), _transposed_product(weights, g))
                del weights
                if grad_query is not None:
                    _add(grad_query, here, grad_scores @ k)
                if grad_key is not None:
                    _add(grad_key, (*block, columns), _transposed_product(grad_scores, q))
                if grad_mask is not None:
                    _add(grad_mask, (*here, columns), grad_scores)
                del grad_scores
        if grad_query is not None:
            grad_query *= self.scale
        return grads

    def _tiles(self, xp: Backend, shape: Shape) -> Iterator[tuple[Block, slice, Iterator[slice]]]:
        """Cut up a table of this shape: each block and run of rows, with its runs of columns."""
        *leading, queries, keys = shape
        items = min(xp.chunk_bytes // 2, 2**23)  # in a tile: 256 × 256 on a CPU, 32 MiB on a GPU
        side = max(1, min(math.isqrt(items), 1024))
        tables = items // max(1, min(side, queries) * min(side, keys))

        def column_runs(rows: slice) -> Iterator[slice]:
            """Causal attention skips the tiles above the diagonal, which is half of its work."""
            yield from xp.runs(min(rows.start, keys) if self.is_causal else keys, side, alike=True)
            if self.is_causal and rows.start < keys:
                yield slice(rows.start, min(rows.stop, keys))

        for block in _blocks(xp, leading, tables):
            for rows in xp.runs(queries, side, alike=not self.is_causal):
                yield block, rows, column_runs(rows)

    def _scaled(self, query: Array, wide: np.dtype) -> Array:
        """Scaling the queries, not the scores, touches a far smaller array."""
        q = query.astype(wide, order="C")
        q *= self.scale
        return q

    def _scores(
        self, xp: Backend, q: Array, k: Array, mask: Array, here: Block, columns: slice
    ) -> Array:
        """One tile of scores, with -inf where a query may not look."""
        scores, rows = q @ k.swapaxes(-1, -2), here[-1]
        if mask is not None and mask.dtype == np.bool:
            _hide(xp, scores, _part(mask, *here, columns))
        elif mask is not None:
            scores += _part(mask, *here, columns)
        if self.is_causal and columns.start == rows.start:  # the tile is on the diagonal
            _hide(xp, scores, xp.arange(q.shape[-2])[:, None] >= xp.arange(k.shape[-2]))
        return scores

    def _drop(self, xp: Backend, tile: Array, seed: int, starts: Array, columns: slice) -> None:
        """Drop the very items of a tile that `dropout` would drop from the whole table."""
        if self.p:
            column = xp.arange(columns.start, columns.stop, dtype=np.uint32)
            xp.fuse(self._drop_items, tile, starts, column, seed)

    def _drop_items(self, xp: Backend, tile: Array, start: Array, column: Array, seed: int) -> None:
        drop_at(xp, tile, tile, start + column, self.p, seed)


def _hide(xp: Backend, scores: Array, is_seen: Array) -> None:
    """Make the other scores -inf. Adding it is not enough: inf - inf would be nan."""
    xp.mask(scores, is_seen, scores)
    scores += xp.where(is_seen, scores.dtype.type(0), scores.dtype.type(-math.inf))


def _row_starts(xp: Backend, shape: Shape, here: Block) -> Array:
    """The number, among all the items of the whole table, of the first item in each row."""
    row = xp.zeros((), np.uint32)
    for length, run in zip(shape, here):
        row = row[..., None] * length + xp.arange(run.start, run.stop, dtype=np.uint32)
    return row[..., None] * shape[-1]


def _through_softmax(xp: Backend, grad: Array, weights: Array, mean_grad: Array) -> None:
    grad -= mean_grad
    grad *= weights


def _transposed_product(tile: Array, x: Array) -> Array:
    """tile.T @ x, in the order that makes CuPy copy x, and not the far larger tile."""
    return (x.swapaxes(-1, -2) @ tile).swapaxes(-1, -2)


def _blocks(xp: Backend, shape: list[int], most: int) -> Iterator[Block]:
    """Cut some axes into blocks of at most `most` items, so that small tables share a tile."""
    if not shape:
        yield ()
        return
    for run in xp.runs(shape[0], max(1, most // max(1, math.prod(shape[1:]))), alike=True):
        for rest in _blocks(xp, shape[1:], most):
            yield run, *rest


def _part(x: Array, *runs: slice) -> Array:
    """x[runs], where an axis of length 1 is broadcast, and so belongs to every part."""
    return x[*[ALL if length == 1 else run for length, run in zip(x.shape, runs)]]


def _add(total: Array, runs: Block, grad: Array) -> None:
    """Add a tile's gradient to its part of the total, summed over the axes that were broadcast."""
    part = _part(total, *runs)
    axes = [axis for axis, length in enumerate(part.shape) if length != grad.shape[axis]]
    part += grad.sum(axis=tuple(axes), keepdims=True) if axes else grad


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.T * scale + mask) @ value, in memory that grows only with the length.

    It stores its inputs, its result and two numbers for each query, and no queries × keys table.

    Args:
        query: (..., heads, queries, width). The leading dims of all the inputs broadcast.
        key: (..., heads, keys, width).
        value: (..., heads, keys, any width).
        attn_mask: broadcasts to (..., heads, queries, keys). Bools are True where a query may
            look; floats are added to the scores. A query that may look nowhere gives zeros.
        dropout_p: the share of the weights to drop. Pass 0 when evaluating.
        is_causal: whether query i sees only the keys 0 to i, whatever the mask allows.
        scale: by default, 1 / sqrt(width).
        enable_gqa: whether `key` and `value` may have fewer heads, each of which then serves a
            group of neighbouring query heads. They are not copied.

    >>> x = mg.zeros(1, 8, 4096, 64, device="meta")
    >>> F.scaled_dot_product_attention(x, x[:, :2], x[:, :2], enable_gqa=True).shape
    (1, 8, 4096, 64)
    """
    check_probability(dropout_p)
    inputs = [floating(as_tensor(x)) for x in (query, key, value)]
    q, k, v = shapes = [x.shape for x in inputs]
    if min(map(len, shapes)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise ShapeError(
            f"Attention got a query, a key and a value of shapes {shapes}. Use (..., queries, "
            "width), (..., keys, width) and (..., keys, any width)."
        )
    groups = _count_groups(shapes) if enable_gqa else 0
    if groups:  # check the shapes as if each group's head had been repeated
        shapes[1:] = [(*shape[:-3], 1, *shape[-2:]) for shape in shapes[1:]]
    dtype = common_dtype(*inputs)
    if mode.autocast and dtype != np.float64:
        dtype = np.dtype(mode.autocast)
    if attn_mask is not None:
        _check_mask(as_tensor(attn_mask), query.shape[-2], key.shape[-2])
        inputs.append(attn_mask)
        shapes.append(attn_mask.shape)
    leading = _leading_shape(shapes)
    inputs = [x.reshape((1,) * (len(leading) + 2 - x.ndim) + x.shape) for x in inputs]
    if inputs[0].shape[:-2] != leading:  # so that the op sees how many tables there are
        inputs[0] = inputs[0].expand(*leading, -1, -1)
    if groups:
        inputs = [_split_groups(x, groups) for x in inputs]
    scale = max(1, query.shape[-1]) ** -0.5 if scale is None else float(scale)
    op = Attention(scale, bool(is_causal), dropout_p, dtype)
    result = apply(op, *[*inputs, None][:4], next_seed() if dropout_p else 0)
    return result.flatten(-4, -3) if groups else result


def _leading_shape(shapes: list[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*(shape[:-2] for shape in shapes))
    except ValueError:
        raise ShapeError(
            f"Attention got the shapes {shapes}, whose batches and heads must be equal or 1. If "
            "the key and the value have fewer heads than the query, pass `enable_gqa=True`."
        ) from None


def _check_mask(mask: Tensor, queries: int, keys: int) -> None:
    if mask.dtype.kind in "iu":
        raise ShapeError("attn_mask holds integers, which would be added. Call `.bool()` on it.")
    if any(length not in (1, n) for length, n in zip(mask.shape[::-1], (keys, queries))):
        raise ShapeError(
            f"An attn_mask of shape {mask.shape} does not fit {queries} queries and {keys} keys. "
            "For a padding mask of shape (batch, keys), use `mask[:, None, None, :]`."
        )


def _count_groups(shapes: list[Shape]) -> int:
    """How many heads the keys and values have, which must divide the queries'."""
    heads = [shape[-3] if len(shape) > 2 else 0 for shape in shapes]
    if not all(heads) or heads[1] != heads[2] or heads[0] % heads[1]:
        raise ShapeError(
            f"enable_gqa got the shapes {shapes}. Each needs heads at dim -3: as many for the "
            "key as for the value, and a multiple of that for the query."
        )
    return heads[1]


def _split_groups(x: Tensor, groups: int) -> Tensor:
    """View the heads as (groups, heads in a group). A key's one head in a group then broadcasts."""
    *leading, heads, length, width = x.shape
    groups = min(groups, heads)  # a mask may have one head for all
    return x.reshape(*leading, groups, heads // groups, length, width)
