"""The random stream: a sequence of seeds, one for each op that draws.

An op keeps its seed, so it draws the same numbers when it is replayed, and on every device.
"""

import operator
import secrets

import numpy as np

_state = (secrets.randbits(64), 0)  # the seed, and how many draws there have been since


def manual_seed(seed: int) -> None:
    """Start the random stream afresh, so that a run repeats.

    >>> mg.manual_seed(0); a = mg.randn(3)
    >>> mg.manual_seed(0); b = mg.randn(3)
    >>> mg.equal(a, b)
    True
    """
    set_rng_state((operator.index(seed) % 2**64, 0))


def get_rng_state() -> tuple[int, int]:
    """Where the random stream stands. One stream serves all devices."""
    return _state


def set_rng_state(new_state: tuple[int, int]) -> None:
    """Take the random stream back to what `get_rng_state` returned."""
    global _state
    seed, draws = new_state
    _state = seed, draws


def next_seed() -> int:
    seed, draws = _state
    set_rng_state((seed, draws + 1))
    return int(np.random.SeedSequence(seed, spawn_key=[draws]).generate_state(1, np.uint64)[0])
