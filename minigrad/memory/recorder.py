"""Recording a memory tape: the ledger reports each kernel, each birth and each death."""

from operator import attrgetter
from typing import Any, Self

from minigrad.backends import mode
from minigrad.memory.tape import Kernel, Lifetime, Tape


class MemoryTape(Tape):
    """Measures the memory of a `with` block on the current device. It is then a `Tape`.

    >>> w = mg.ones(1024, 256, requires_grad=True)
    >>> with mg.MemoryTape() as tape:
    ...     w.exp().sum().backward()
    >>> mg.format_size(tape.rise)  # exp's result, and the gradient
    '2.00 MiB'
    """

    def __init__(self) -> None:
        self._kernels: list[Kernel] = []
        self._limit: int | None = None
        self._births: list[tuple[Any, int]] = []  # an Allocation or a scratch Lifetime, and a tick
        self._deaths: dict[Any, int] = {}
        self._lifetimes: list[Lifetime] | None = None  # once the block has ended

    def __enter__(self) -> Self:
        if self._kernels:
            raise RuntimeError("A tape records once. Make a new `mg.MemoryTape()`.")
        self._ledger = mode.device.ledger
        older = sorted(
            self._ledger.start_watching(), key=attrgetter("kind", "module", "op", "nbytes")
        )
        self._births = [(allocation, 0) for allocation in older]
        self._kernels.append(Kernel("", "start", 0))
        self._ledger.tapes.append(self)
        mode.watchers += 1
        self._counts = self._ledger.counts()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._lifetimes = self.lifetimes
        finally:
            self._ledger.tapes.remove(self)
            mode.watchers -= 1
        self._births, self._deaths = [], {}
        if error[0] is None:
            self._ledger.warn_if_idle("MemoryTape", self._counts)

    # The ledger calls these three.

    def _kernel(self, op: str, phase: str, work: int, scratch: int) -> None:
        tick = len(self._kernels)
        self._kernels.append(Kernel(op, phase, work))
        if limits := self._ledger.limits:
            self._limit = min(limits if self._limit is None else [*limits, self._limit])
        if scratch:
            again = phase == "recompute"
            self._born(Lifetime("scratch", op, mode.module, scratch, tick, tick + 1, "", again))

    def _born(self, allocation: Any) -> None:
        self._births.append((allocation, len(self._kernels) - 1))

    def _freed(self, allocation: Any) -> None:
        self._deaths[allocation] = len(self._kernels)

    # A Tape's three fields, which can also be read inside the block.

    @property
    def kernels(self) -> list[Kernel]:
        """A `Kernel` for each tick."""
        return self._kernels

    @property
    def limit(self) -> int | None:
        """The tightest `memory_limit` that a kernel ran under, or None."""
        return self._limit

    @property
    def lifetimes(self) -> list[Lifetime]:
        """A `Lifetime` for each buffer, in order of birth. A kernel's scratch counts as one."""
        if self._lifetimes is not None:
            return self._lifetimes
        if not self._kernels:
            raise RuntimeError("This tape is blank. Record with `with mg.MemoryTape() as tape:`.")
        self._ledger.used()
        return [a if isinstance(a, Lifetime) else self._life(a, born) for a, born in self._births]

    def _life(self, a: Any, born: int) -> Lifetime:
        freed, again = self._deaths.get(a, len(self._kernels)), a.phase == "recompute"
        return Lifetime(a.kind, a.op, a.module, a.nbytes, born, freed, a.holder, again)
