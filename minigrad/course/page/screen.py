"""Where the reader's output goes: text, errors and tapes, as messages to the page."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from minigrad.backends.sizes import parse_size
from minigrad.memory.tape import Tape
from minigrad.memory.tape_file import to_data

HEAD, TAIL = 10_000, 3_000  # characters shown from each end of a long output
MOST_FIGURES = 12


class Screen(io.TextIOBase):
    """Stands in for `sys.stdout`. A loop that prints or draws for ever cannot flood the page."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._written = 0
        self._tail = ""
        self.figures = 0

    def send(self, kind: str, **content: Any) -> None:
        """Give the page one message."""
        self._send(json.dumps({"kind": kind, **content}))

    def write(self, text: str) -> int:
        """Show text at once, up to a limit. Of the rest, keep the end, where a verdict is."""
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
        self._written, self._tail = 0, ""

    def draw(self, tapes: Mapping[str, Tape], limit: Any = None, rise: bool = False) -> Drawn:
        """Show tapes side by side in the viewer. It takes the arguments of `viz.compare`."""
        if not (isinstance(tapes, Mapping) and tapes and all(map(is_recorded, tapes.values()))):
            raise TypeError(
                'Give a dict of tapes, such as {"plain": tape}, after their `with` blocks have run.'
            )
        self.figures += 1
        if self.figures <= MOST_FIGURES:
            named = [{"name": str(name), "tape": to_data(tape)} for name, tape in tapes.items()]
            options = {"limit": None if limit is None else parse_size(limit), "rise": bool(rise)}
            self.send("tapes", tapes=named, options=options)
        elif self.figures == MOST_FIGURES + 1:
            self.write(f"[Only the first {MOST_FIGURES} figures are drawn]\n")
        return Drawn()


class Drawn:
    """Stands in for the figure or the viewer, which is on the page already."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A figure in this page has no `{name}`. To change or save one, install minigrad."
        )


def is_recorded(value: Any) -> bool:
    """Whether this is a tape with something on it."""
    return isinstance(value, Tape) and bool(value.kernels)


class Viz(ModuleType):
    """Stands in for `minigrad.viz`, which needs matplotlib. Tapes go to the viewer instead."""

    def __init__(self, screen: Screen) -> None:
        super().__init__("minigrad.viz")
        self.compare = self.view = screen.draw

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"`viz.{name}` is not in this page, which has no matplotlib. Here `viz.view` and "
            "`viz.compare` draw tapes. For the other figures, install minigrad."
        )
