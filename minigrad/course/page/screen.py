"""Where the reader's output goes: text, errors and tapes, as messages to the page."""

from __future__ import annotations

import io
import json
import linecache
import re
import traceback
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from minigrad.backends.sizes import parse_size
from minigrad.memory.tape import Tape
from minigrad.memory.tape_file import to_data

HEAD, TAIL = 10_000, 3_000  # characters shown from each end of a cell's output
MOST_FIGURES = 12
NOTES = {  # by a pattern in the traceback
    r"(?ms)^ *([%!?]|>>>|\w+ = [%!]).*^SyntaxError": "This page has none of Jupyter's commands.",
    r"(?m)^ModuleNotFound": "This page has only NumPy, minigrad and Python's standard library.",
    r"(?m)^EOFError": "There is no keyboard for `input()`. Put the value in the code.",
}


class Screen(io.TextIOBase):
    """Stands in for `sys.stdout`. A loop that prints or draws for ever cannot flood the page."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._written, self._tail, self.figures = 0, "", 0

    def send(self, kind: str, **content: Any) -> None:
        """Give the page one message."""
        self._send(json.dumps({"kind": kind, **content}))

    def start(self, name: str) -> None:
        """Say what runs next. The page decides by this name where its output goes."""
        self.finish()
        self.send("running", name=name)

    def attempt(self, action: Callable[[], object]) -> BaseException | None:
        """Call `action`. If it raises, show the reader's own lines of the error, and return it."""
        try:
            action()
        except BaseException as error:  # `exit()` too
            self.finish()
            if isinstance(error, SyntaxError) and not error.text:  # a `return` outside a function
                error.text = linecache.getline(error.filename or "", error.lineno or 0)
            report = traceback.TracebackException.from_exception(error)
            report.stack[:] = [frame for frame in report.stack if frame.filename.startswith("[")]
            text = re.sub(r'File "\[(.*)\]"', r"In \1", "".join(report.format(chain=False)))
            notes = [note for pattern, note in NOTES.items() if re.search(pattern, text)]
            self.send("error", text="\n".join([text.rstrip(), *notes]))
            return error
        return None

    def display(self, value: Any) -> None:
        """Show the value of a cell's last line."""
        if is_recorded(value):
            self.draw({"": value})
        elif value is not None and not isinstance(value, StandIn):
            print(repr(value), file=self)

    def write(self, text: str) -> int:
        """Show text at once, up to a limit. Of the rest, keep the end."""
        room = max(0, HEAD - self._written)
        if text[:room]:
            self.send("text", text=text[:room])
        self._tail = (self._tail + text[room:])[-TAIL:]
        self._written += len(text)
        return len(text)

    def finish(self) -> None:
        """Show the end of a long output."""
        if (left_out := self._written - HEAD - TAIL) > 0:
            self.send("text", text=f"\n[{left_out:,} characters are left out here]\n")
        if self._tail:
            self.send("text", text=self._tail)
        self._written, self._tail, self.figures = 0, "", 0

    def draw(self, tapes: Mapping[str, Tape], limit: Any = None, rise: bool = False) -> StandIn:
        """Show tapes side by side in the viewer. It takes the arguments of `viz.compare`."""
        if not (isinstance(tapes, Mapping) and tapes and all(map(is_recorded, tapes.values()))):
            raise TypeError('Give a dict of tapes that have recorded, such as {"plain": tape}.')
        self.figures += 1
        if self.figures <= MOST_FIGURES:
            options = {"limit": None if limit is None else parse_size(limit), "rise": bool(rise)}
            self.send("tapes", tapes=for_viewer(tapes), options=options)
        elif self.figures == MOST_FIGURES + 1:
            self.write(f"[Only the first {MOST_FIGURES} figures are drawn]\n")
        return StandIn("figure")


class StandIn(ModuleType):
    """Stands in for `minigrad.viz`, or for a figure, which both need matplotlib."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"This page has no matplotlib, and so no `{name}`. Here `viz.view` and `viz.compare` "
            "draw tapes. For other figures, or to save one, install minigrad."
        )


def for_viewer(tapes: Mapping[str, Tape]) -> list[dict[str, Any]]:
    """Tapes as the viewer's script takes them."""
    return [{"name": str(name), "tape": to_data(tape)} for name, tape in tapes.items()]


def is_recorded(value: Any) -> bool:
    """Whether this is a tape with something on it."""
    return isinstance(value, Tape) and bool(value.kernels)
