"""What the Check and Run buttons do. Each request gets a new Python, so nothing is put back."""

import io
import json
import sys
from collections.abc import Callable

import minigrad as mg
from minigrad.course.page.cells import Notebook
from minigrad.course.page.marking import Marking
from minigrad.course.page.screen import Screen, StandIn, is_recorded


def respond(message: str, send: Callable[[str], None]) -> None:
    """Carry out a request, in JSON: the playground's `code`, or `exercises` to mark."""
    request, screen = json.loads(message), Screen(send)
    vars(sys).update(stdin=io.StringIO(), stdout=screen, stderr=screen, displayhook=screen.display)
    sys.modules["minigrad.viz"] = vars(mg)["viz"] = viz = StandIn("minigrad.viz")
    vars(viz).update(view=screen.draw, compare=screen.draw)
    mg.manual_seed(0)
    if "code" in request:
        screen.start("your code")
        screen.attempt(lambda: _play(request["code"], screen))
    else:
        Marking(request["exercises"], screen).run(request["cells"])
    screen.finish()
    screen.send("done")


def _play(code: str, screen: Screen) -> None:
    """Run the code. If it drew no tape, draw those that it left in variables."""
    notebook = Notebook()
    for statement in notebook.statements("your code", code):
        statement()
    tapes = {name: value for name, value in notebook.names.items() if is_recorded(value)}
    if tapes and not screen.figures:
        screen.draw(tapes)
    elif not screen.figures:
        screen.send("note", text="To see a tape, put code under `with mg.MemoryTape() as tape:`.")
