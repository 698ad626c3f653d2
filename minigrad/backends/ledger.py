"""Who owns which bytes. The ledger watches every array that outlives its kernel, and holds none."""

import sys
import warnings
import weakref
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.backends.mode import mode
from minigrad.backends.numpy import Array, Backend
from minigrad.backends.probe import probe
from minigrad.backends.sizes import format_size
from minigrad.errors import OutOfMemoryError

KINDS = ("parameter", "optimizer", "input", "gradient", "activation", "backward", "scratch")
ADVICE = {
    "activation": "a smaller batch, with `mg.GradientMerge` to keep the same update; "
    "`mg.checkpoint` or `mg.sublinear` to recompute activations; `mg.no_grad()` when evaluating, "
    "and `total += loss.item()` rather than `total += loss`",
    "input": "keeping the data on the host and moving one batch at a time",
    "parameter": "a smaller model, an optimizer with less state, or deleting models that are no "
    "longer needed (a smaller batch shrinks only the activations)",
}


class Allocation(weakref.ref):
    """The ledger's entry for an array that owns its bytes, shared by all views of it.

    It is a weak reference to that array, which is how the ledger hears that it was freed.
    """

    __hash__, __eq__ = object.__hash__, object.__eq__
    __slots__ = (
        "device", "givens", "holder", "kind", "module", "nbytes", "op", "phase", "shared",
        "written",
    )  # fmt: skip
    device: Any  # None once a kernel's result has taken its bytes
    nbytes: int
    kind: str  # one of KINDS
    op: str  # the op that made it
    phase: str  # the phase that this op ran in
    module: str  # the module that this op ran in, or the parameter's name
    holder: str  # the op whose derivative saved it, "checkpoint", or ""
    written: int  # the graph's clock at the last change in place, or 0
    shared: bool  # whether it is a gradient that more than one node reads
    givens: Any  # None, or weak references to the replays' inputs that are it or view it


def allocation_of(array: Array) -> Any:
    """The `Allocation` that an array is, or is a view of. None for a number or a new array."""
    base = getattr(array, "base", None)
    for reference in weakref.getweakrefs(array if base is None else base):
        if type(reference) is Allocation and reference.device:
            return reference
    return None


class Ledger:
    """The live bytes of one device, with the tapes and limits that watch them.

    Python calls back when an array dies. Those callbacks are all built-in methods, because Python
    ignores an interrupt that arrives inside one of our own.
    """

    kernels_anywhere = 0  # how many have been admitted, on all devices

    def __init__(self) -> None:
        self.alive: set[Allocation] = set()
        self._forget = self.alive.discard
        self.tapes: list[Any] = []
        self.limits: list[int] = []
        self.kernels = 0  # how many have been admitted here
        # While it is watched: a running total, a second weak reference for each entry in that
        # total, and the entries that have died since `used` last looked.
        self._total = 0
        self._notices: dict[Allocation, Any] = {}
        self._freed: dict[Allocation, Any] = {}

    def add(self, array: Array, device: Any, kind: str, op: str, phase: str) -> Array:
        """Enter a kernel's new array, and return it as one that fills its bytes in C order.

        NumPy lets a result inherit a transposed layout, and then a later `reshape` would copy on
        one device and not on another.
        """
        owner = array if array.base is None else array.base
        if not array.flags.c_contiguous or (owner is not array and array.nbytes != owner.nbytes):
            array = owner = device.xp.call(array.copy)
        elif not array.ndim and isinstance(array, np.generic):  # NumPy reduces to scalars
            array = owner = np.asarray(array)
        entry = Allocation(owner, self._forget)
        entry.device, entry.nbytes = device, owner.nbytes
        entry.kind, entry.op, entry.phase = kind, op, phase
        entry.module, entry.holder = mode.module, ""
        entry.written, entry.shared, entry.givens = 0, False, None
        self.alive.add(entry)
        if self.tapes or self.limits:
            self._count(entry, owner)
            for tape in self.tapes:
                tape._born(entry)
        return array

    def _count(self, entry: Allocation, owner: Array) -> None:
        self._notices[entry] = weakref.ref(owner, partial(self._freed.__setitem__, entry))
        self._total += entry.nbytes

    def start_watching(self) -> list[Allocation]:
        """Called as a tape or a limit begins: count afresh, and return what is alive."""
        self.used()
        self._total, self._notices = 0, {}
        self._freed.clear()
        for entry in self.alive.copy():
            if (owner := entry()) is not None:
                self._count(entry, owner)
        return list(self._notices)

    def used(self) -> int:
        """The bytes alive now. It also tells the tapes what has been freed."""
        if not (self.tapes or self.limits):
            return sum(entry.nbytes for entry in self.alive.copy())
        while self._freed:
            entry, _ = self._freed.popitem()
            self._notices.pop(entry, None)
            self._total -= entry.nbytes
            for tape in self.tapes:
                tape._freed(entry)
        return self._total

    def admit(
        self, kernel: Any, arrays: Sequence[Array], xp: Backend, phase: str, spare: Array
    ) -> None:
        """Called before a kernel while any device is watched: obey limits, and tell the tapes."""
        Ledger.kernels_anywhere += 1
        self.kernels += 1
        if not (self.tapes or self.limits):
            return
        name, cost = kernel.__self__.name, probe(kernel, arrays, xp)
        self.require(cost.nbytes + cost.scratch - getattr(spare, "nbytes", 0), name)
        if spare is not None:
            self._freed[allocation_of(spare)] = None
        self.used()  # so that the tapes hear what was freed before this kernel
        for tape in self.tapes:
            tape._kernel(name, phase, cost.work, cost.scratch)

    def release(self, spare: Array) -> None:
        """Take an array off the ledger. Its bytes will come back under a result's name."""
        entry = allocation_of(spare)
        self.alive.discard(entry)
        entry.device = None

    def counts(self) -> tuple[int, int]:
        """What `warn_if_idle` needs from the start of a tape or a limit."""
        return self.kernels, Ledger.kernels_anywhere

    def warn_if_idle(self, tool: str, before: tuple[int, int]) -> None:
        """Warn if no kernel has run here, and the work may have been done out of sight."""
        here, anywhere = self.counts()
        if here == before[0] and (anywhere > before[1] or "torch" in sys.modules):
            warnings.warn(
                f"{tool} saw no op run on its device, the one that was current as it began. For "
                "tensors on another, begin it inside `with mg.device(...)`. For a PyTorch model, "
                "use `minigrad.pytorch`.",
                stacklevel=4 if tool == "memory_limit" else 3,
            )

    def require(self, nbytes: int, op: str) -> None:
        """Raise unless `nbytes` more fit under every limit."""
        if self.limits and self.used() + nbytes > min(self.limits):
            asked = f"{op} asked for {format_size(nbytes)}"
            raise self.shortage(f"{asked} under a limit of {format_size(min(self.limits))}", nbytes)

    def shortage(self, request: str, nbytes: int = 0) -> OutOfMemoryError:
        """The error that says what was asked for, what holds the memory and what to try."""
        kinds: Counter[str] = Counter()
        for entry in self.alive.copy():
            kinds[entry.kind] += entry.nbytes
        held = ", ".join(f"{kind} {format_size(kinds[kind])}" for kind in KINDS if kinds[kind])
        batch = kinds["activation"] + kinds["backward"] + (0 if mode.phase == "step" else nbytes)
        model = kinds["parameter"] + kinds["gradient"] + kinds["optimizer"]
        shares = {"activation": batch, "parameter": model, "input": kinds["input"]}
        advice = "; or ".join(ADVICE[k] for k in shares if 2 * shares[k] >= max(shares.values()))
        where = f' in module "{mode.module}"' if mode.module else ""
        return OutOfMemoryError(
            f"Out of memory{where}: {request}.\nIn use: {format_size(self.used())} "
            f"({held or 'nothing'}).\nTry {advice}."
        )
