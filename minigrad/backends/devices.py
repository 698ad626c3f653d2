"""A device is an array backend and a ledger of its bytes."""

import os
from functools import cache

from minigrad.backends.cupy import CuPyBackend
from minigrad.backends.ledger import Ledger
from minigrad.backends.meta import CuPyMetaBackend, MetaBackend
from minigrad.backends.mode import mode
from minigrad.backends.numpy import Backend
from minigrad.errors import DeviceError, OutOfMemoryError

BACKENDS: dict[str, type[Backend]] = {"cpu": Backend, "cuda": CuPyBackend, "meta": MetaBackend}


class Device:
    """Where tensors live. As a `with` block, where new ones are made. It equals its name."""

    def __init__(self, name: str, xp: Backend) -> None:
        self.type, self.xp, self.ledger = name, xp, Ledger()
        self._outer: list[Device] = []

    def shortage(self, op: str, error: MemoryError) -> OutOfMemoryError:
        """Our error, with its advice, in place of the one that NumPy or CuPy has raised."""
        error.__traceback__ = error.__context__ = None  # their frames hold a kernel's temporaries
        return self.ledger.shortage(f"{op} asked for more than {self} has ({error})")

    def __enter__(self) -> "Device":
        self._outer.append(mode.device)
        mode.device = self
        return self

    def __exit__(self, *error: object) -> None:
        mode.device = self._outer.pop()

    def __eq__(self, other: object) -> bool:
        return self is other or self.type == other

    def __hash__(self) -> int:
        return hash(self.type)

    def __repr__(self) -> str:
        return "meta like cuda" if isinstance(self.xp, CuPyMetaBackend) else self.type

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return _open, (repr(self),)  # a copy would have a second ledger


@cache
def _open(name: str) -> Device:
    if name == "meta like cuda":
        return Device("meta", CuPyMetaBackend())
    return Device(name, BACKENDS[name]())


def device(name: str | Device | None = None, *, like: str | Device | None = None) -> Device:
    """The device called "cpu", "cuda", "meta" or "auto"; with no name, the current one.

    "meta" has shapes and no bytes, so it measures models that would not fit. It predicts the
    cpu's tape, or with `like="cuda"` a GPU's, for which it needs neither a GPU nor CuPy. "auto" is
    the environment variable MINIGRAD_DEVICE if that is set, else cuda if it works, else cpu.

    >>> with mg.device("meta"):
    ...     mg.zeros(10**6, 10**6).nbytes
    4000000000000
    """
    if like is not None:
        if name != "meta":
            raise DeviceError(f'Only "meta" can be like another device, and {name!r} cannot.')
        is_cuda = like in ("cuda", "cuda:0") or device(like).xp.like == "cuda"
        return _open("meta like cuda" if is_cuda else "meta")
    if not isinstance(name, str):
        return name or mode.device
    source = ""
    if name == "auto":
        name, source = os.environ.get("MINIGRAD_DEVICE") or "auto", " in MINIGRAD_DEVICE"
    if name == "auto":
        name = "cuda" if cuda.is_available() else "cpu"
    name = "cuda" if name == "cuda:0" else name
    if name not in BACKENDS:
        raise DeviceError(f'Unknown device {name!r}{source}. Use "cpu", "cuda", "meta" or "auto".')
    return _open(name)


def set_default_device(name: str | Device) -> None:
    """Make new tensors on this device from now on. At first it is "cpu"."""
    mode.device = device(name)


def get_default_device() -> Device:
    """The device on which new tensors are made."""
    return mode.device


class cuda:
    """The two functions of `torch.cuda` that training loops call."""

    @staticmethod
    def is_available() -> bool:
        """Whether CuPy can run a kernel on a GPU. `minigrad doctor` says why not."""
        try:
            _open("cuda")
        except DeviceError:
            return False
        return True

    @staticmethod
    def synchronize() -> None:
        """Wait until the GPU has finished; do so before reading a clock."""
        _open("cuda").xp.cuda.get_current_stream().synchronize()


mode.device = _open("cpu")
