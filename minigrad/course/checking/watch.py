"""Run an answer, and record what it does: which of the library's functions it calls, and when.

Watching calls, not names, sees through an alias or a subclass, and patches nothing.
"""

import inspect
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.backends.mode import mode
from minigrad.course.checking.case import Case
from minigrad.course.checking.words import call, show

# The event for each function, and the argument that is kept as its detail.
EVENTS: dict[Any, tuple[str, str]] = {
    mg.Tensor.backward: ("backward", "retain_graph"),
    optim.SGD.zero_grad: ("clear", ""),
    nn.Module.zero_grad: ("clear", ""),
    optim.SGD.step: ("step", ""),
    nn.utils.clip_grad_norm_: ("clip", "max_norm"),
    mg.checkpoint: ("checkpoint", ""),  # and "checkpoint ends", when it returns
    mg.planners.from_cuts: ("cuts", ""),
    mg.memory_allocated: ("memory", ""),
}
PATIENCE = 5  # CPU seconds, where lines are counted: those of an endless loop can grow ever slower


class Endless(BaseException):
    """The answer has run too many lines. It is no `Exception`, so that the answer lets it by."""


def is_students(frame: FrameType) -> bool:
    """Whether this code was written in a notebook."""
    return frame.f_globals.get("__name__") == "__main__"


def forbidden_code(things: Sequence[Any]) -> dict[int, str]:
    """The name of each piece of code in these functions, classes and modules, by its id."""
    return {id(code): name for thing in things for code, name in _code_of(thing)}


class Watched:
    """Stands in for an answer. While it runs, its events go to the case."""

    def __init__(
        self,
        answer: Any,
        name: str,
        case: Case,
        forbidden: dict[int, str] | None,  # None watches no call, which is quicker
        max_lines: int | None,
    ) -> None:
        self.answer, self.__name__, self.case = answer, name, case
        self.forbidden, self.lines_left = forbidden, max_lines
        self.events = {id(inspect.unwrap(f).__code__): event for f, event in EVENTS.items()}
        self.deadline = time.process_time() + PATIENCE
        self.used_library: str | None = None
        self.failed_call: str | None = None  # text, since a value would stay in memory
        self.returned: str | None = None

    def __call__(self, *arguments: Any) -> Any:
        """Call the answer. It gets copies of lists, so that it cannot spoil the check's own."""
        self.failed_call = self.returned = None
        try:
            with self.running():
                result = self.answer(*(list(a) if type(a) is list else a for a in arguments))
        except BaseException:
            if all(map(_is_plain, arguments)):
                self.failed_call = call(self.__name__, *arguments)
            raise
        self.returned = show(result)
        return result

    @contextmanager
    def running(self) -> Iterator[None]:
        """Watch what runs inside, as a check must if it calls an answer's methods itself."""
        profile, trace = sys.getprofile(), sys.gettrace()
        counts_lines = self.lines_left is not None and trace is None  # a debugger comes first
        self.case.answer_is_running = True
        if self.forbidden is not None:
            sys.setprofile(self._on_call)
        if counts_lines:
            sys.settrace(self._on_line)
        try:
            yield
        finally:
            if counts_lines:
                sys.settrace(None)
            if self.forbidden is not None:
                sys.setprofile(profile)
            self.case.answer_is_running = False

    def _on_call(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            code = id(frame.f_code)
            if code in self.events and mode.phase != "backward":
                what, argument = self.events[code]
                self.case.note(what, frame.f_locals.get(argument) if argument else None)
            if self.forbidden and code in self.forbidden:
                self.used_library = self.used_library or self.forbidden[code]
        elif event == "return" and frame.f_code is mg.checkpoint.__code__:
            self.case.note("checkpoint ends")

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        if not is_students(frame) or self.lines_left is None:
            return None
        self.lines_left -= 1
        if self.lines_left < 0 or time.process_time() > self.deadline:
            raise Endless
        return self._on_line


def _is_plain(value: Any) -> bool:
    """Whether it would help to show this argument."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | np.ndarray)


def _code_of(thing: Any) -> Iterator[tuple[CodeType, str]]:
    """The code of a function, or of all that a class, a module or a package defines."""
    if isinstance(thing, ModuleType | type):
        home = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        for member in vars(thing).values():
            if isinstance(member, ModuleType):
                ours = member.__name__.startswith(home + ".")
            else:
                ours = (getattr(member, "__module__", None) or "").startswith(home)
            if ours:
                yield from _code_of(member)
    elif inspect.isfunction(function := inspect.unwrap(thing)):
        yield function.__code__, function.__qualname__.partition(".__")[0]
