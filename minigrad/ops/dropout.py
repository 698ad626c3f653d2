"""Dropout that stores a seed, not a mask."""

from dataclasses import dataclass

import numpy as np

from minigrad.backends import Array, Backend, is_half
from minigrad.core import Op, Tensor, apply
from minigrad.ops.arguments import floating
from minigrad.ops.random import next_seed
from minigrad.ops.writes import overwrite


@dataclass
class Dropout(Op):
    """The mask is a function of the seed, so backward and any replay make the very same one."""

    p: float
    saves, in_place = ("seed",), True
    precision = "exact"

    def forward(self, xp: Backend, x: Array, seed: int, out: Array = None) -> Array:
        out, start = xp.empty(x.shape, x.dtype) if out is None else out, 0
        for x_piece, out_piece in xp.pieces(x, out):
            xp.fuse(self._drop, x_piece, out_piece, seed, start)
            start += x_piece.size
        return out

    def _drop(self, xp: Backend, x: Array, out: Array, seed: int, start: int) -> None:
        drop_at(xp, x, out, xp.places(x), self.p, seed, start)

    def backward(self, xp: Backend, grad: Array, seed: int, out: Array = None) -> Array:
        return self.forward(xp, grad, seed, out), None


def drop_at(
    xp: Backend, x: Array, out: Array, places: Array, p: float, seed: int, start: int = 0
) -> None:
    """Dropout of the items x, which stand at `start + places` in their tensor."""
    keep = _random_bits(places, seed, start) >= np.uint32(p * (2**32 - 1))
    xp.multiply(x, keep, out=out)
    scale = 1 / (1 - p) if p < 1 else 0
    out *= np.float32(scale) if is_half(out.dtype) else scale  # rounded, it would bias each item


def _random_bits(bits: Array, seed: int, start: int) -> Array:
    """Turn positions after `start` into 32 random bits each, by hashing them with a 64-bit seed.

    A hash needs no generator with a state, and gives the same bits on every device. The shifts
    and multipliers are those of the last stage of Austin Appleby's MurmurHash3.
    """
    bits += (seed + start) % 2**32
    bits ^= bits >> 16
    bits *= 0x85EBCA6B
    bits += (seed // 2**32 + start // 2**32) % 2**32
    bits ^= bits >> 13
    bits *= 0xC2B2AE35
    return bits


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"Dropout's p is a probability, from 0 to 1, but got {p}.")


def dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each item with probability `p`, and scale up the rest. It stores only a seed."""
    check_probability(p)
    y = apply(Dropout(p), floating(x), next_seed()) if training and p else x
    return overwrite(x, y) if inplace else y
