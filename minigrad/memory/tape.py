"""The memory tape as data: a record of each buffer's birth and death, and of each kernel."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad.backends.ledger import KINDS
from minigrad.backends.sizes import format_size
from minigrad.memory import tape_file
from minigrad.memory.explain import Explanation, explain


class Kernel(NamedTuple):
    """One tick of the tape's clock. Tick 0 is the moment that the tape began."""

    op: str
    phase: str  # "start", "forward", "recompute", "backward" or "step"
    work: int  # FLOPs + 20 x bytes read and written


class Lifetime(NamedTuple):
    """One buffer, alive at the ticks `born <= tick < freed`."""

    kind: str
    op: str  # the op that made it
    module: str  # the module that this op ran in, or the parameter's name
    bytes: int
    born: int  # 0 if it is older than the tape
    freed: int  # the number of ticks, if it outlived the tape
    holder: str  # the op whose derivative saved it, "checkpoint", or "" for neither
    recomputed: bool


def bytes_by_tick(lifetimes: Iterable[Lifetime], ticks: int) -> np.ndarray:
    """The bytes that these buffers have alive at each tick."""
    change = [0] * (ticks + 1)
    for life in lifetimes:
        change[life.born] += life.bytes
        change[life.freed] -= life.bytes
    return np.cumsum(change[:-1], dtype=np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Tape:
    """A memory tape as plain data, whoever recorded it. `MemoryTape` records one.

    Attributes:
        kernels: a `Kernel` for each tick.
        lifetimes: a `Lifetime` for each buffer.
        limit: the tightest `memory_limit` that a kernel ran under, or None.
    """

    kernels: Sequence[Kernel]
    lifetimes: Sequence[Lifetime]
    limit: int | None = None

    def live_bytes(self, kind: str | None = None) -> np.ndarray:
        """The bytes alive at each tick: all of them, or those of one kind."""
        if kind is not None and kind not in KINDS:
            raise ValueError(f"Unknown kind {kind!r}. The kinds are {', '.join(KINDS)}.")
        lifetimes = (life for life in self.lifetimes if kind in (None, life.kind))
        return bytes_by_tick(lifetimes, len(self.kernels))

    @property
    def start(self) -> int:
        """The bytes alive as the tape began."""
        return int(self.live_bytes()[0]) if self.kernels else 0

    @property
    def peak(self) -> int:
        """The most bytes alive at once, scratch included."""
        return int(self.live_bytes().max())

    @property
    def rise(self) -> int:
        """`peak - start`: what the block needed, whatever else was alive."""
        return self.peak - self.start

    def peak_of(self, kind: str) -> int:
        """One kind's own maximum, which need not fall at the tape's peak.

        The kinds are "parameter" (a module's buffers too), "optimizer", "input", "gradient"
        (`.grad`), "activation", "backward" (the gradients of activations) and "scratch".
        """
        return int(self.live_bytes(kind).max())

    def work(self, phase: str) -> int:
        """The work done in "forward", "recompute", "backward" or "step"."""
        return sum(kernel.work for kernel in self.kernels if kernel.phase == phase)

    @property
    def recompute(self) -> float:
        """Work replayed / forward work: 1.0 is one extra forward pass."""
        return self.work("recompute") / max(1, self.work("forward"))

    def explain(self) -> Explanation:
        """What is alive at the peak, and who holds it, as text."""
        return explain(self)

    def plot(self, title: str | None = None) -> Any:
        """Draw the tape, and return the matplotlib figure."""
        from minigrad import viz

        return viz.compare({title or "": self})

    def view(self, title: str | None = None) -> Any:
        """The tape in the interactive viewer. A notebook shows it as a cell's last value."""
        from minigrad import viz

        return viz.view({title or "": self})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write "name.json", for `load`, or "name.html": the viewer, as one page for any browser.

        The file appears whole or not at all: if the write fails, an earlier file is untouched.
        """
        path = Path(path)
        if path.suffix.lower() == ".json":
            tape_file.write(self, path)
        elif path.suffix.lower() == ".html":
            self.view(path.stem).save(path)
        else:
            raise ValueError(
                f"Cannot save a tape as {path.name!r}. End the name in .json for the data, or in "
                '.html for the viewer. For a picture, use `tape.plot().savefig("name.png")`.'
            )

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Tape":
        """Read a tape that `save` wrote as JSON, whichever engine recorded it. It runs no code."""
        kernels, lifetimes, limit = tape_file.read(path, KINDS)
        return Tape([Kernel(*k) for k in kernels], [Lifetime(*life) for life in lifetimes], limit)

    def __repr__(self) -> str:
        if not self.kernels:
            return f"{type(self).__name__}(blank)"
        sizes = f"peak {format_size(self.peak)}, rise {format_size(self.rise)}"
        return f"{type(self).__name__}({sizes}, {self.recompute:.0%} recomputed)"
