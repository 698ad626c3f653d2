"""Put an exception into words: the student's line, the input, and what such an error means."""

import inspect
import linecache
import re
import traceback
from itertools import pairwise

from minigrad.course import checks
from minigrad.course.checking.case import details
from minigrad.course.checking.watch import Endless, Watched, is_students
from minigrad.errors import GraphError, ShapeError


def students_line(error: BaseException) -> str | None:
    """The last line of the student's code on the way to an error; None if there was none."""
    path = list(traceback.walk_tb(error.__traceback__))
    theirs = [
        (frame, number)
        for (caller, _), (frame, number) in pairwise(path)
        if is_students(frame) or caller.f_code is Watched.__call__.__code__
    ]
    if not theirs:
        return None
    frame, number = theirs[-1]
    return linecache.getline(frame.f_code.co_filename, number or 0).strip()


def describe(error: BaseException, answer: Watched, exercise: str) -> str:
    """What to tell a student whose answer to the exercise with this id ended in `error`."""
    line = students_line(error)
    at = f" (at `{line}`)" if line else ""
    during = f"in {answer.failed_call}, " if answer.failed_call else ""
    if isinstance(error, Endless):
        said = f"a loop never ends{at}. Nothing in it makes its condition false."
    elif line is not None:
        said = f"your code raised {type(error).__name__}: {error!s:.600}{at}"
    elif answer.returned is None:
        return _cannot_call(answer)
    elif isinstance(error, GraphError) and details(answer.case.events, "backward"):
        return "it calls `backward()` itself. Return the result: the check goes backward."
    elif isinstance(error, GraphError | ShapeError) or "Invalid schedule" in str(error):
        said = f"the library cannot work with your result. {error}"
    else:
        return f"it returned {answer.returned}, which is not what the statement asks for."
    for known in checks.ERRORS:
        if exercise in known.get("exercises", [exercise]) and re.search(
            known["pattern"], said, re.DOTALL
        ):
            return f"{during}{said.rstrip('.')}. {known['means']}"
    return during + said


def _cannot_call(answer: Watched) -> str:
    if not (inspect.isfunction(answer.answer) or inspect.isclass(answer.answer)):
        return f"give `check` the function itself, `{answer.__name__}`, without calling it."
    return (
        f"the check could not call your function, which takes {inspect.signature(answer.answer)}. "
        "Compare its arguments with the statement."
    )
