"""The geometry of a window that slides over (N, C, H, W) images.

The arrays made here have the channels first. The other axes follow in the order that is quickest
on the device, `xp.image_axes`.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any


@dataclass
class Window:
    """Each field is a pair: (down, across). A tap is one position within the kernel."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def result_size(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many places the window has, down and across."""
        axes = zip(shape[-2:], self.kernel, self.stride, self.padding, self.dilation)
        return tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)

    def columns_shape(self, xp: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Room for a copy of every window: (C, taps), and then the places in all the images."""
        places = *shape[:2], *self.result_size(shape)
        return shape[1], math.prod(self.kernel), *(places[axis] for axis in xp.image_axes[1:])

    def canvas(self, xp: Any, like: Any, fill: float) -> tuple[Any, list[Any]]:
        """A padded array for the images `like`, as views of it.

        They are the (N, C, H, W) inside of the padding, and the pixels that each tap visits.
        """
        n, c, h, w = like.shape
        (top, left), (down, across) = self.padding, self.stride
        shape = n, c, h + 2 * top, w + 2 * left
        padded = xp.full([shape[axis] for axis in xp.image_axes], fill, like.dtype)
        padded = padded.transpose(*[xp.image_axes.index(axis) for axis in range(4)])
        rows, columns = self.result_size(like.shape)
        offsets = product(*(range(0, k * d, d) for k, d in zip(self.kernel, self.dilation)))
        taps = (
            padded[:, :, i : i + rows * down : down, j : j + columns * across : across]
            for i, j in offsets
        )
        inside = padded[:, :, top : top + h, left : left + w]
        return inside, [tap.transpose(*xp.image_axes) for tap in taps]

    def taps(self, xp: Any, x: Any, fill: float) -> list[Any]:
        """For each tap, the pixels of x under it."""
        inside, taps = self.canvas(xp, x, fill)
        inside[...] = x
        return taps
