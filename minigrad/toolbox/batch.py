"""The largest batch that fits."""

from __future__ import annotations

import math
from collections.abc import Callable

from minigrad.backends.mode import mode
from minigrad.backends.sizes import parse_size
from minigrad.errors import DeviceError, OutOfMemoryError, ShapeError
from minigrad.memory.limit import memory_limit
from minigrad.memory.recorder import MemoryTape


def largest_batch(step: Callable[[int], object], size: float | str) -> int:
    """The batch size at which `step(batch)` stays within `size`, and one more sample does not.

    `step` makes a batch and runs one training step on it, `zero_grad` included. It is really run,
    some ten times, under `memory_limit(size)`; so use the meta device, where that takes no memory.
    All that is alive on the device counts. If no batch fits, that error is raised.

    >>> with mg.device("meta"):
    ...     mg.largest_batch(lambda batch: mg.zeros(batch, 250_000_000), "11.5 GB")
    11
    """
    limit = parse_size(size)
    fits, peak, too_many = 0, 0, math.inf
    batch = 1
    while fits + 1 < too_many:
        try:
            with memory_limit(limit), MemoryTape() as tape:
                step(batch)
                if len(tape.kernels) == 1:
                    raise DeviceError(
                        f"`step` ran no op on {mode.device}, which is being measured. Call "
                        "largest_batch inside the `with mg.device(...)` block of the model."
                    )
        except ShapeError:
            if batch > 1:
                raise
            batch = 2  # BatchNorm cannot train on one sample
            continue
        except OutOfMemoryError:
            if not fits:
                raise
            too_many = guess = batch
        else:
            # Each try may cost a plan. Memory is nearly linear in the batch, so follow the line.
            # Aim a little short, since a try that fails tells us no size.
            per_sample = max(tape.peak - peak, 1) / (batch - fits)
            fits, peak = batch, tape.peak
            guess = fits + min(max(int(0.95 * (limit - peak) / per_sample), 1), 31 * fits)
        if fits > limit:
            raise ValueError(f"A batch of {fits:,} fits: `step` must make a batch of that size.")
        batch = guess if guess < too_many else int(fits + too_many) // 2
    return fits
