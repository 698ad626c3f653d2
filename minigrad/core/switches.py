"""`no_grad` and its kin: `with` blocks that flip a switch of `mode`, and work as decorators too."""

import functools
import inspect
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from minigrad.backends import mode


class Switch:
    """Holds some changes to `mode` for a `with` block, or for each call of a function."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes
        self._blocks: list[Any] = []

    def __enter__(self) -> None:
        self._blocks.append(mode.using(**self._changes))
        self._blocks[-1].__enter__()

    def __exit__(self, *error: Any) -> None:
        self._blocks.pop().__exit__(*error)

    def __call__(self, function: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """A generator runs a little at each `next`, and its caller runs in between."""
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with self:
                        value = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield value)
                except BaseException as error:
                    resume, sent = generator.throw, error

        return functools.wraps(function)(
            generate if inspect.isgeneratorfunction(function) else call
        )


def no_grad(function: Any = None) -> Any:
    """Build no graph in this block or decorated function, so save nothing for backward.

    >>> w = mg.ones(2, requires_grad=True)
    >>> with mg.no_grad():
    ...     (w * 2).requires_grad
    False
    """
    switch = Switch(grad_enabled=False)
    return switch(function) if function else switch


def enable_grad(function: Any = None) -> Any:
    """Build the graph again inside `no_grad` or a `Function`'s backward."""
    switch = Switch(grad_enabled=True)
    return switch(function) if function else switch


def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, under PyTorch's newer name. With False it is `enable_grad`."""
    return no_grad(mode) if callable(mode) else Switch(grad_enabled=not mode)


def is_grad_enabled() -> bool:
    """Whether ops join the graph."""
    return mode.grad_enabled


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off a Ctrl-C until this block has ended. Pressing it again gets through."""
    usual, waiting = signal.getsignal(signal.SIGINT), []
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield  # no interrupt would be raised here
        return

    def put_off(*arguments: Any) -> None:
        waiting.append(arguments)
        signal.signal(signal.SIGINT, usual)

    try:
        signal.signal(signal.SIGINT, put_off)
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        for arguments in waiting:
            usual(*arguments)
