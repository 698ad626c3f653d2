"""The functions that a student calls: `check`, `hint` and `progress`."""

import os
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext, redirect_stderr
from typing import Any

from minigrad.course.checking import history
from minigrad.course.checking.exercise import Exercise, Mark, exercises, find, lessons, title

_hints_given: Counter[str] = Counter()


class CheckFailed(AssertionError):
    """Raised by `check` under nbval and nbgrader, which pass a cell unless it raises."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]  # IPython shows this, in place of our own lines of code


def check(exercise: str, answer: Any) -> None:
    """Run your answer on several inputs, and say what is right and what is not.

    A memory exercise also draws your tape beside the target's. A wrong or missing answer raises
    nothing, so the rest of the notebook still runs, except under nbval and nbgrader.

    >>> check("1.1", lambda a, b: None)  # doctest: +ELLIPSIS
    Exercise 1.1: not yet, 0 of 1 point.
    ...Is a `return` missing?...
    """
    found = find(exercise)
    # A kernel that nbval starts inherits the name of pytest's test, which is a cell.
    under_nbval = "::Cell " in os.environ.get("PYTEST_CURRENT_TEST", "")
    is_tested = under_nbval or "NBGRADER_EXECUTION" in os.environ
    # nbgrader gives no points to a cell that writes to stderr, if only a warning.
    with redirect_stderr(sys.stdout) if is_tested else nullcontext():
        mark = found.mark(answer)
    history.remember(found, answer, sys._getframe(1).f_globals, mark)
    text = verdict(found, mark)
    if is_tested and mark.status != "passed":
        raise CheckFailed(text)
    print(text)
    if mark.status == "not attempted":
        print("Put your code in place of `raise NotImplementedError()`, and run that cell again.")
    if mark.status == "not yet":
        print(f'For a hint, run hint("{found.id}").')
    if mark.tapes and "NBGRADER_EXECUTION" not in os.environ:
        _draw(mark.tapes)


def hint(exercise: str) -> None:
    """Show one more hint for an exercise, after those that you have already seen."""
    found = find(exercise)
    _hints_given[found.id] += 1
    for number, text in enumerate(found.hints[: _hints_given[found.id]], start=1):
        print(_wrap(f"Hint {number} of {len(found.hints)}: {text}"))


def progress() -> None:
    """Show your points so far, exercise by exercise, for the lesson that you are working on.

    The points are those of your answers as they are now: one that you have changed since its
    `check`, or have not checked yet, is run again.
    """
    names = sys._getframe(1).f_globals
    found = history.checked_lessons() or _lessons_answered(names)
    if not found:
        print("No answer has been run since the kernel started. Run all the cells, from the top.")
    for lesson in found:
        marks = [(each, history.current_mark(each, names)) for each in exercises(lesson)]
        width = max(len(each.title) for each, _ in marks)
        for each, mark in marks:
            print(f"{each.id}  {each.title:{width}}  {mark.points} of {each.points}  {mark.status}")
        earned, total = sum(mark.points for _, mark in marks), sum(each.points for each, _ in marks)
        print(f"{title(lesson)}: {earned} of {total} points.")


def once_passed(number: int, experiment: Callable[[], Any]) -> Any:
    """Return `experiment()` if all the exercises of this notebook pass, or say which do not."""
    names = sys._getframe(1).f_globals
    left = [e.id for e in exercises(number) if history.current_mark(e, names).status != "passed"]
    return print(f"This cell runs when these pass: {', '.join(left)}.") if left else experiment()


def _lessons_answered(names: Mapping[str, Any]) -> list[int]:
    """The lesson of which most answers are defined, for when none has been checked."""
    counts = {n: sum(each.answer in names for each in exercises(n)) for n in lessons()}
    return [lesson for lesson, count in counts.items() if 0 < count == max(counts.values())]


def verdict(exercise: Exercise, mark: Mark) -> str:
    """A mark in words: the same under a notebook's check and in a feedback file."""
    unit = "point" if exercise.points == 1 else "points"
    head = f"Exercise {exercise.id}: {mark.status}, {mark.points} of {exercise.points} {unit}."
    return "\n".join([head, *(_wrap(f"- {line}") for line in mark.lines)])


def _wrap(text: str) -> str:
    return textwrap.fill(text, 88, subsequent_indent="  ", break_on_hyphens=False)


def _draw(tapes: dict[str, Any]) -> None:
    """Show the tapes, if this is a notebook; a script has nowhere to put them."""
    ipython = sys.modules.get("IPython")
    if ipython is None or ipython.get_ipython() is None:
        return
    from minigrad import viz

    ipython.display.display(viz.compare(tapes, rise=True))
