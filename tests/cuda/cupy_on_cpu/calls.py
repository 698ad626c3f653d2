"""What was asked of the device, and the dry mode in which it is asked but not done."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Calls:
    """The device calls made inside a `with record()` block."""

    kernels: Counter[str] = field(default_factory=Counter)  # launches, by the kernel's name
    cublas: int = 0
    cub: int = 0
    memsets: int = 0
    allocations: int = 0  # of the card's memory, which the pool makes when it has no block to reuse
    device_copies: int = 0
    traffic: list[tuple[str, int]] = field(default_factory=list)  # "to host" or "to device", bytes
    overlaps: list[tuple[int, int]] = field(default_factory=list)  # refused: bytes apart, bytes

    @property
    def launches(self) -> int:
        return self.kernels.total()

    @property
    def copies(self) -> int:
        return self.device_copies + len(self.traffic)

    @property
    def total(self) -> int:
        return self.launches + self.cublas + self.cub + self.copies + self.memsets


open_records: list[Calls] = []
_dry = False


@contextmanager
def record() -> Iterator[Calls]:
    """Count the device calls of a block. Blocks may nest."""
    open_records.append(Calls())
    try:
        yield open_records[-1]
    finally:
        open_records.pop()


@contextmanager
def dry() -> Iterator[None]:
    """Allocate and count, but compute nothing, so that a full-size step takes a moment.

    Arrays written meanwhile hold rubbish, and whatever is copied to the host reads as zeros.
    """
    global _dry
    before, _dry = _dry, True
    try:
        yield
    finally:
        _dry = before


def is_dry() -> bool:
    return _dry
