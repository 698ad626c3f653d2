"""Remember what `check` found, so that `progress` need not run an unchanged answer again."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from minigrad.course.checking.exercise import Exercise, Mark

Names = Mapping[str, Any]  # a notebook's variables


@dataclass(frozen=True)
class _Checked:
    answer: Any
    name: str | None  # what the notebook called it; None for a lambda written inside the call
    used: dict[str, Any]  # the notebook's variables that its code mentions, as they were then
    mark: Mark


_checked: dict[str, _Checked] = {}


def remember(exercise: Exercise, answer: Any, names: Names, mark: Mark) -> None:
    """Note an answer's mark, and what it depended on."""
    known_as = (name for name in (exercise.answer, *names) if names.get(name, names) is answer)
    name = next(known_as, None)
    without_tapes = Mark(mark.status, mark.points)
    _checked[exercise.id] = _Checked(answer, name, _used_by(answer, names), without_tapes)


def checked_lessons() -> list[int]:
    """The lessons of which an exercise has been checked."""
    return sorted({int(id.partition(".")[0]) for id in _checked})


def current_mark(exercise: Exercise, names: Names) -> Mark:
    """The mark of the answer as it is now. It is run only if it is new, or has changed."""
    last = _checked.get(exercise.id)
    if last and last.name is None:
        answer = last.answer
    else:
        answer = names.get(last.name if last and last.name else exercise.answer)
    if answer is None:
        return Mark("not attempted")
    if not (last and last.answer is answer and _same(last.used, _used_by(answer, names))):
        remember(exercise, answer, names, exercise.mark(answer))
    return _checked[exercise.id].mark


def _same(before: Names, now: Names) -> bool:
    return before.keys() == now.keys() and all(before[name] is now[name] for name in now)


def _used_by(answer: Any, names: Names) -> dict[str, Any]:
    """The variables that an answer mentions, and those that its helpers mention in turn."""
    used: dict[str, Any] = {}
    waiting = [answer]
    while waiting:
        thing = waiting.pop()
        if inspect.isclass(thing) and thing.__module__ == names.get("__name__"):
            waiting += vars(thing).values()
        elif inspect.isfunction(thing := inspect.unwrap(thing)) and thing.__globals__ is names:
            new = {n: names[n] for n in _mentions(thing.__code__) if n in names and n not in used}
            used |= new
            waiting += new.values()
    return used


def _mentions(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # a function defined inside this one
            yield from _mentions(constant)
