"""Every kernel runs through one function, so that no byte escapes the ledger."""

import contextvars
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.backends import Array, Device, allocation_of, mode
from minigrad.backends.probe import probe

KIND_MADE_IN = {"backward": "backward", "step": "scratch"}  # and in other phases, "activation"

# As in PyTorch and on a GPU, inf and nan arrive without a warning. `np.errstate` would do the same
# as this context, but takes longer than a small kernel.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def run(
    kernel: Any, arrays: Sequence[Array], device: Device, phase: str, spare: Array = None
) -> list[Array]:
    """Run an op's `forward` or `backward`, and put the new arrays that it returns on the ledger.

    `spare` is an input that nobody will read again. The first result is written over it.
    """
    xp, ledger, op = device.xp, device.ledger, kernel.__self__
    if mode.watchers:
        ledger.admit(kernel, arrays, xp, phase, spare)
    if spare is not None:
        ledger.release(spare)
        kernel = kernel if device.type == "meta" else partial(kernel, out=spare)
    try:
        if device.type == "meta":
            returned = probe(kernel, arrays, xp).placeholders(arrays)
        elif device.type == "cuda":
            returned = QUIET.copy().run(xp.call, kernel, xp, *arrays)
        elif phase == "backward":  # which is quiet from start to end
            returned = kernel(xp, *arrays)
        else:
            returned = QUIET.copy().run(kernel, xp, *arrays)
        results = []
        for array in (returned,) if returned is None or hasattr(returned, "dtype") else returned:
            if array is not None and allocation_of(array) is None:  # so it is no view of an input
                kind = KIND_MADE_IN.get(phase) or ("activation" if arrays else "input")
                array = ledger.add(array, device, kind, op.name, phase)
            results.append(array)
    except MemoryError as error:  # NumPy's and CuPy's own
        raise device.shortage(op.name, error) from None
    return results
