"""Sharing: buffers that are never alive together can have the same addresses."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minigrad.backends.sizes import format_size
from minigrad.memory.tape import Lifetime, bytes_by_tick

ALIGNMENT = 64  # every offset is a multiple of this, as kernels like


class Arena:
    """Packs a tape's `lifetimes` into one block of memory, so that no two live buffers overlap.

    This is a plan of memory, not the allocator in use: NumPy and CuPy place the real arrays.
    The largest buffer is placed first, and each at the lowest offset where it fits.

    Attributes:
        lifetimes, offsets: each buffer, and the byte at which it begins.
        size: the bytes that the arena needs.
        peak: the most bytes alive at once, which no packing can beat.

    >>> x = mg.ones(256, 1024)
    >>> with mg.MemoryTape() as tape:
    ...     y = x.exp().exp().exp().exp()
    >>> mg.Arena(life for life in tape.lifetimes if life.born)
    Arena(4 buffers in 2.00 MiB, peak 2.00 MiB)
    """

    def __init__(self, lifetimes: Iterable[Lifetime]) -> None:
        if not isinstance(lifetimes, Iterable):
            raise TypeError("Give the tape's lifetimes, as in `mg.Arena(tape.lifetimes)`.")
        self.lifetimes = list(lifetimes)
        table = [(life.bytes, life.born, life.freed) for life in self.lifetimes]
        nbytes, born, freed = np.array(table, np.int64).reshape(-1, 3).T
        room, offsets = -(-nbytes // ALIGNMENT) * ALIGNMENT, np.full(len(table), -1, np.int64)
        for i in np.lexsort((born - freed, -nbytes)):  # among equals, the longest life first
            rivals = np.flatnonzero((offsets >= 0) & (born < freed[i]) & (born[i] < freed))
            rivals = rivals[offsets[rivals].argsort()]
            # A gap begins where all the rivals below have ended, and ends where the next begins.
            begins = np.maximum.accumulate(np.append(0, offsets[rivals] + room[rivals]))
            fits = np.append(offsets[rivals] - begins[:-1] >= room[i], True)
            offsets[i] = begins[fits.argmax()]
        self.offsets: list[int] = offsets.tolist()
        self.size = int((offsets + nbytes).max(initial=0))
        self.peak = int(bytes_by_tick(self.lifetimes, freed.max(initial=0)).max(initial=0))

    def plot(self, title: str = "") -> Any:
        """Draw each buffer at its addresses for as long as it lives, and return the figure."""
        from minigrad import viz

        return viz.arenas({title: self})

    def __repr__(self) -> str:
        sizes = f"{format_size(self.size)}, peak {format_size(self.peak)}"
        return f"Arena({len(self.offsets)} buffers in {sizes})"
