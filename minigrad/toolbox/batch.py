"""The largest batch that fits."""

import math
from collections.abc import Callable

from minigrad.backends import mode
from minigrad.backends.pool import PAGE, block_size
from minigrad.backends.sizes import format_size, parse_size
from minigrad.errors import DeviceError, OutOfMemoryError, ShapeError
from minigrad.memory.limit import memory_limit
from minigrad.memory.recorder import MemoryTape
from minigrad.memory.tape import Lifetime, Tape

RESERVE = 0.02  # of a card's memory, for what no tape sees: kernels' code, and workspaces


def largest_batch(step: Callable[[int], object], size: float | str) -> int:
    """The batch size at which `step(batch)` stays within `size`, and one more sample does not.

    `step` makes a batch and runs one training step on it, `zero_grad` included. It is really run,
    some ten times, under `memory_limit(size)`; so use the meta device, where that takes no memory.
    All that is alive on the device counts. If no batch fits, that error is raised.

    On cuda, or on meta like cuda, `size` is the memory that a card has free, and the answer runs
    there step after step. So each try runs twice, arrays count as the whole blocks that they take,
    and 2% is kept in reserve.

    >>> with mg.device("meta"):
    ...     mg.largest_batch(lambda batch: mg.zeros(batch, 250_000_000), "11.5 GB")
    11
    """
    limit = parse_size(size)
    fits, peak, too_many = 0, 0, math.inf
    batch = 1
    while fits + 1 < too_many:
        try:
            needed = _measure(step, batch, limit)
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
            per_sample = max(needed - peak, 1) / (batch - fits)
            fits, peak = batch, needed
            guess = fits + min(max(int(0.95 * (limit - peak) / per_sample), 1), 31 * fits)
        if fits > limit:
            raise ValueError(f"A batch of {fits:,} fits: `step` must make a batch of that size.")
        batch = guess if guess < too_many else int(fits + too_many) // 2
    return fits


def _measure(step: Callable[[int], object], batch: int, limit: int) -> int:
    """The memory that a batch needs. If that is more than `limit`, an `OutOfMemoryError`."""
    with memory_limit(limit), MemoryTape() as tape:
        step(batch)
        if len(tape.kernels) == 1:
            raise DeviceError(
                f"`step` ran no op on {mode.device}, which is being measured. Call "
                "largest_batch inside the `with mg.device(...)` block of the model."
            )
        if mode.device.xp.like != "cuda":
            return tape.peak
        step(batch)  # beside all that the first has left: gradients, state, its last batch
    blocks = Tape(tape.kernels, [life._replace(bytes=_on_card(life)) for life in tape.lifetimes])
    needed = math.ceil(blocks.peak / (1 - RESERVE))
    if needed > limit:
        request = f"a batch of {batch} needs a card with {format_size(needed)}"
        raise mode.device.ledger.shortage(f"{request}, not {format_size(limit)}", tape.rise)
    return needed


def _on_card(life: Lifetime) -> int:
    if life.kind != "scratch":
        return block_size(life.bytes)
    # The tape has only the sum of a kernel's few temporaries, so allow each the most rounding.
    return life.bytes + min(life.bytes, life.bytes // 32 + 8 * PAGE)
