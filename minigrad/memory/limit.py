"""Make any device as small as the card that you are planning for."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from minigrad.backends import devices, mode
from minigrad.backends.sizes import parse_size
from minigrad.errors import OutOfMemoryError


def memory_allocated(device: str | devices.Device | None = None) -> int:
    """The bytes that tensors and the graph hold on a device, by default the current one."""
    return devices.device(device).ledger.used()


@contextmanager
def memory_limit(
    size: float | str | None = None, *, rise: float | str | None = None
) -> Iterator[None]:
    """Raise `OutOfMemoryError` before any kernel that would take the current device past a size.

    `size` bounds all live bytes; `rise` bounds those beyond what is alive now.

    >>> with mg.memory_limit(rise="1 MiB"):
    ...     mg.zeros(1024, 1024)
    Traceback (most recent call last):
    minigrad.errors.OutOfMemoryError: Out of memory: full asked for 4.00 MiB ...
    """
    ledger = devices.device().ledger
    alive = sum(allocation.nbytes for allocation in ledger.start_watching())
    limits = [base + parse_size(n) for base, n in ((0, size), (alive, rise)) if n is not None]
    if not limits:
        raise ValueError('Give memory_limit a size, as in ("11 GiB"), or a rise: (rise="64 MiB").')
    outer, counts = ledger.limits, ledger.counts()
    try:
        mode.watchers += 1
        ledger.limits = outer + limits
        yield
        ledger.warn_if_idle("memory_limit", counts)
    except OutOfMemoryError as error:
        # A notebook keeps the last traceback, whose frames hold the activations that filled memory.
        traceback.clear_frames(error.__traceback__)
        hide_library_frames(error)
        raise
    finally:
        ledger.limits = outer
        mode.watchers -= 1


def hide_library_frames(error: BaseException) -> None:
    """Take minigrad's frames out of a traceback, so that the advice follows the caller's line."""
    links: list[TracebackType] = []
    link = error.__traceback__
    while link is not None:
        package = link.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        if package != "minigrad" or not links:
            links.append(link)
        link = link.tb_next
    for link, following in zip(links, [*links[1:], None]):
        link.tb_next = following
