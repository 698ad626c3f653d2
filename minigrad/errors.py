"""What can go wrong. Each is a RuntimeError, as in PyTorch; each message names the fix."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

PAGE = 'See "The subset" in the book\'s page "From here to PyTorch" (book/pytorch.md).'


class ShapeError(RuntimeError, ValueError):
    """The shapes or dtypes of some tensors do not go together."""


class DeviceError(RuntimeError):
    """A device is missing, two are mixed, or a tensor with no bytes was asked for its value."""


class GraphError(RuntimeError):
    """Going on would give a wrong gradient, or none."""


class OutOfMemoryError(RuntimeError, MemoryError):
    """An op needs more bytes than `memory_limit`, a budget or the device allows."""


def how_to_install(extra: str) -> str:
    """The last sentence of an error about a missing package.

    pip reads the extras of the course that this very Python has, so no wheel or folder is needed.
    """
    from importlib import metadata  # which is slow to import

    is_installed = any(metadata.distributions(name="minigrad-course"))
    install = f'pip install "{"minigrad-course" if is_installed else "."}[{extra}]"'
    if "ipykernel" in sys.modules:
        return f"Run `%{install}` in a cell, and restart the kernel."
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f"Run `{python} -m {install}`."


def require(module: str, extra: str) -> Any:
    """Import an optional package, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        name = module.partition(".")[0]
        message = f"This needs the package {name}. {how_to_install(extra)}"
        raise ModuleNotFoundError(message, name=name) from error


def missing(owner: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, for the names of PyTorch's that minigrad does not have."""

    def __getattr__(name: str) -> Any:
        raise AttributeError(f"{owner} has no {name!r}. minigrad is a subset of PyTorch. {PAGE}")

    return __getattr__


def name_as_missing(cls: type, names: str) -> None:
    """The same for some of a class's attributes. A `__getattr__` there would slow all others."""
    for name in names.split():
        setattr(cls, name, _Missing(cls.__name__, name))


class _Missing:
    def __init__(self, owner: str, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return missing(self.owner)(self.name)
