"""The switches that `with` blocks flip. They all live here, so that one function restores them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Mode:
    """What the next op will find. There is one per process: use minigrad from one thread."""

    grad_enabled: bool = True
    device: Any = None  # the Device on which new tensors are made
    scope: Any = None  # the Scope that runs ops and keeps what their derivatives need
    autocast: str = ""  # under `autocast`, "float16" or "bfloat16"
    autocast_on: str = ""  # the device that `autocast` named, if any
    wrap: Any = None  # gives an op float32 to work in, under autocast or on 16-bit inputs
    phase: str = "forward"  # or "backward" or "step"
    module: str = ""  # the path of the module that is running, for the tape
    watchers: int = 0  # how many tapes and limits are open, on any device
    leaves: Any = None  # during backward, a set of the leaves that it has reached

    @contextmanager
    def using(self, **changes: Any) -> Iterator[None]:
        """Flip switches for one block, and put them back however the block ends."""
        before = {}
        try:
            for name, value in changes.items():
                before[name] = getattr(self, name)
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


mode = Mode()
