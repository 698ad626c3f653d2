"""In a notebook, keep what one cell leaves behind from silently changing another cell's numbers.

IPython keeps the last exception, its traceback keeps every frame, and the frames keep their
variables, so the next tape or limit would count the failed cell's tensors. We free them just before
the next cell runs. If that cell is `%debug`, which needs the frames, we wait for the one after it.

What the notebook's own variables hold is not ours to free. A cell that measures memory names them.
"""

import gc
import sys
import traceback
from typing import Any

from minigrad.backends import devices
from minigrad.backends.ledger import Allocation
from minigrad.backends.sizes import format_size
from minigrad.core.tensor import Tensor
from minigrad.errors import OutOfMemoryError
from minigrad.memory.limit import hide_library_frames

NEED_THE_TRACEBACK = ("%debug", "%tb")
WORTH_A_WARNING = 1024  # bytes


def watch_the_cells() -> None:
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
    """Frees what a failed cell's traceback holds, and reports the tensors that were left behind.

    Those are made by a cell that failed or kept a graph, or are new since a cell's first run.
    """

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.error: BaseException | None = None  # the last one, until it has been released
        self.holders: dict[Allocation, set[str]] = {}  # the variables set by the cell that made it
        self.left_behind: set[Allocation] = set()
        self.at_first_run: dict[str, set[Allocation]] = {}  # what was alive, by a cell's code
        self.code, self.before = "", self._state()

    def before_cell(self, info: Any) -> None:
        """Called by IPython before each cell."""
        self.code = (info.raw_cell or "").strip()
        if self.error is not None and self.code not in NEED_THE_TRACEBACK:
            _release(self.error)
            self.error = None
            self.shell.InteractiveTB.pdb = None  # the last %debug holds frames; the next makes anew
            gc.collect()
        self.before = self._state()

    def after_cell(self, result: Any) -> None:
        """Called by IPython after each cell."""
        if self.code in NEED_THE_TRACEBACK:
            return
        self.error = getattr(result, "error_in_exec", None)
        alive_before, variables_before, kernels_before = self.before
        alive, variables, kernels = self._state()
        if kernels > kernels_before:
            self._report(alive & alive_before)
        assigned = {name for name, _ in variables - variables_before}
        self.holders = {block: self.holders.get(block, assigned) for block in alive}
        if self.error or any(_holds_a_graph(self.shell.user_ns[name]) for name in assigned):
            self.left_behind |= alive - alive_before

    def _report(self, older: set[Allocation]) -> None:
        usual = self.at_first_run.setdefault(self.code, older)
        extra = older - usual if _size(older) > _size(usual) else older & self.left_behind
        if _size(extra) >= WORTH_A_WARNING:
            names = {name for block in extra for name in self.holders.get(block, ())}
            print(_warning(_size(extra), names & self.shell.user_ns.keys()), file=sys.stderr)

    def _state(self) -> tuple[set[Allocation], set[tuple[str, int]], int]:
        """What is alive, each variable's id, and how many kernels tapes and limits have seen."""
        ledger, variables = devices.device().ledger, self.shell.user_ns.items()
        ids = {(name, id(value)) for name, value in variables if not name.startswith("_")}
        return ledger.alive.copy(), ids, ledger.kernels


def _holds_a_graph(value: Any) -> bool:
    return isinstance(value, Tensor) and getattr(value._node, "saved", None) is not None


def _size(blocks: set[Allocation]) -> int:
    return sum(block.nbytes for block in blocks)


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


def _warning(nbytes: int, names: set[str]) -> str:
    delete = f"run `del {', '.join(sorted(names))}`, or " if names else ""
    return (
        f"Other cells left {format_size(nbytes)} of tensors in memory, and tapes and memory limits "
        f"count them. To measure this cell alone, {delete}restart the kernel."
    )
