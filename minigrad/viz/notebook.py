"""In a notebook, keep an error in one cell from changing the numbers that later cells print.

IPython keeps the last exception, its traceback keeps every frame, and the frames keep their
variables, so the next tape or limit would count the failed cell's tensors. We free them just before
the next cell runs. If that cell is `%debug`, which needs the frames, we wait for the one after it.
"""

from __future__ import annotations

import gc
import sys
import traceback
from typing import Any

from minigrad.backends import devices
from minigrad.backends.ledger import Allocation
from minigrad.backends.sizes import format_size
from minigrad.errors import OutOfMemoryError
from minigrad.memory.limit import hide_library_frames

NEED_THE_TRACEBACK = ("%debug", "%tb")


def watch_for_errors() -> None:
    """Watch the cells of the running notebook. Elsewhere, do nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    watcher = _Watcher(shell)
    shell.events.register("pre_run_cell", watcher.before_cell)
    shell.events.register("post_run_cell", watcher.after_cell)
    if not shell.custom_exceptions:  # IPython has room for one handler, so keep anyone else's
        shell.set_custom_exc((OutOfMemoryError,), _show_briefly)


def _show_briefly(shell: Any, kind: type, error: BaseException, *_: Any, **__: Any) -> None:
    hide_library_frames(error)
    shell.showtraceback((kind, error, error.__traceback__))


class _Watcher:
    """Frees what a failed cell's traceback holds, and reports what its variables still hold."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.error: BaseException | None = None  # the last one, until it has been released
        self.left_behind: set[Allocation] = set()  # made by failed cells, and not yet reported
        self.assigned: set[str] = set()  # the variables that those cells set
        self.is_debugging = False
        self._note_the_start()

    def before_cell(self, info: Any) -> None:
        """Called by IPython before each cell."""
        self.is_debugging = (info.raw_cell or "").strip() in NEED_THE_TRACEBACK
        if self.error is not None and not self.is_debugging:
            _release(self.error)
            self.error = None
            self.shell.InteractiveTB.pdb = None  # the last %debug holds frames; the next makes anew
            gc.collect()
        self._note_the_start()

    def after_cell(self, result: Any) -> None:
        """Called by IPython after each cell."""
        if self.is_debugging:
            return
        self.error = getattr(result, "error_in_exec", None)
        if self.error is not None:
            self.left_behind |= _alive() - self.alive_before
            changed = self._variables().items() - self.variables_before.items()
            self.assigned |= {name for name, _ in changed}
            return
        if nbytes := sum(allocation.nbytes for allocation in self.left_behind & _alive()):
            names = sorted(self.assigned & self._variables().keys())
            print(_warning(nbytes, names), file=sys.stderr)
        self.left_behind, self.assigned = set(), set()

    def _note_the_start(self) -> None:
        self.alive_before, self.variables_before = _alive(), self._variables()

    def _variables(self) -> dict[str, int]:
        """Each variable's id, which shows a change without keeping the old value alive."""
        return {name: id(x) for name, x in self.shell.user_ns.items() if not name.startswith("_")}


def _alive() -> set[Allocation]:
    return devices.device().ledger.alive.copy()


def _release(error: BaseException) -> None:
    """Empty the frames of an error, and of the errors that led to it."""
    seen, waiting = set(), [error]
    while waiting:
        error = waiting.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        related = error.__cause__, error.__context__, *getattr(error, "exceptions", ())
        waiting += [other for other in related if isinstance(other, BaseException)]
        if isinstance(error, AttributeError):
            error.obj = None  # the model or tensor that lacked the attribute
        link = error.__traceback__
        traceback.clear_frames(link)
        while link is not None:  # a cleared frame still holds its function, and so its closure
            following, link.tb_next = link.tb_next, None
            link = following
        error.__traceback__ = None


def _warning(nbytes: int, names: list[str]) -> str:
    delete = f"run `del {', '.join(names)}`, or " if names else ""
    return (
        f"A cell that failed earlier made {format_size(nbytes)} of tensors that variables still "
        f"hold. Tapes and memory limits count them. To get the lesson's own numbers, {delete}"
        "restart the kernel and run the lesson from the top."
    )
