"""The interactive viewer: a piece of HTML that carries its tapes and the script that draws them.

The script is in the files beside this one. Start reading it at viewer.js.
"""

import html
import json
import os
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from minigrad.backends.sizes import parse_size
from minigrad.memory import tape_file
from minigrad.memory.explain import HOLDERS, LEFTOVER
from minigrad.memory.files import write_whole
from minigrad.memory.tape import Tape
from minigrad.viz import style
from minigrad.viz.tapes import check_tapes

SOURCES = (
    "words", "rows", "modules", "tape", "theme", "geometry", "chart", "tables", "card", "controls",
    "panel", "viewer",
)  # fmt: skip
NO_SCRIPT = (
    "The interactive viewer appears here once its script may run. In Jupyter, run this cell, or "
    "choose Trust Notebook in the command palette. Until then, here is the peak in words."
)
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ margin: auto; max-width: 90rem; padding: 1.5vw; --chart-height: max(260px, 52vh); }}
</style>
<body>
{viewer}
"""


class Viewer:
    """What `view` returns. A notebook shows it, and it then needs no kernel and no network."""

    def __init__(
        self, tapes: Mapping[str, Tape], limit: int | str | None = None, rise: bool = False
    ) -> None:
        check_tapes(tapes, "view")
        self._options = {"limit": None if limit is None else parse_size(limit), "rise": bool(rise)}
        self._tapes: list[dict[str, Any]] = [
            {"name": str(name), "tape": tape_file.to_data(tapes[name])} for name in tapes
        ]
        peaks = (f"{name}\n{tape.explain()}".strip() for name, tape in tapes.items())
        self._in_words = "\n\n".join(peaks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the viewer and its tapes as one HTML file, which any browser opens."""
        if Path(path).suffix.lower() != ".html":
            raise ValueError(
                f"Cannot save the viewer as {Path(path).name!r}. End the name in .html. For a "
                'tape\'s data, use `tape.save("name.json")`.'
            )
        names = ", ".join(entry["name"] for entry in self._tapes if entry["name"])
        title = html.escape(f"Memory tape: {names}" if names else "Memory tape")
        page = PAGE.format(title=title, viewer=self._repr_html_())
        write_whole(path, page.encode("ascii", "xmlcharrefreplace"))

    def _repr_html_(self) -> str:
        """The words show only where scripts do not run, as in a notebook that is not trusted."""
        arguments = html.escape(_to_json([self._tapes, self._options]), quote=False)
        arguments = arguments.replace("'", "&#39;")
        return (
            f"<div class=\"minigrad-viewer\" data-show='{arguments}'>\n"
            f"<p>{NO_SCRIPT}</p>\n<pre>{html.escape(self._in_words)}</pre>\n</div>\n"
            f"<script>{script()}</script>"
        )

    def __repr__(self) -> str:
        return f"<Viewer of {len(self._tapes)} tape{'s' if len(self._tapes) > 1 else ''}>"


def view(tapes: Mapping[str, Tape], limit: int | str | None = None, rise: bool = False) -> Viewer:
    """Show memory tapes side by side in the interactive viewer. The arguments are `compare`'s.

    >>> from minigrad import viz
    >>> w = mg.ones(256, 256, requires_grad=True)
    >>> with mg.MemoryTape() as tape:
    ...     w.exp().tanh().sum().backward()
    >>> viz.view({"two ops": tape})
    <Viewer of 1 tape>
    """
    return Viewer(tapes, limit, rise)


def script() -> str:
    """The viewer as one script, which defines `MinigradViewer`. It is ASCII, with no comments."""
    from_python = {
        "FORMAT": [tape_file.FORMAT, tape_file.VERSION],
        "HOLDERS": HOLDERS,
        "LEFTOVER": LEFTOVER,
        "LEGEND": style.LEGEND,
        "HATCHES": style.HATCHES,
        "PALETTES": {"light": style.PALETTE, "dark": style.DARK_PALETTE},
        "PHASES": {"light": style.PHASES, "dark": style.DARK_PHASES},
        "CSS": _compact("viewer.css"),
    }
    constants = "".join(f"const {name} = {_to_json(x)};" for name, x in from_python.items())
    code = "\n".join(_compact(f"{name}.js") for name in SOURCES)
    code = re.sub(r"[^\x00-\x7f]", lambda match: f"\\u{ord(match[0]):04x}", code)
    return f'(() => {{"use strict";{constants}\n{code}}})();'


def _compact(name: str) -> str:
    """A source file on one line, since every notebook output holds a copy."""
    source = files(__name__).joinpath(name).read_text(encoding="utf-8")
    return " ".join(re.sub(r"(^|\s)//.*|/\*.*\*/", "", source, flags=re.MULTILINE).split())


def _to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
