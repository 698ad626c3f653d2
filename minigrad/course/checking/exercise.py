"""An exercise: its parts and hints, where it is found, and how an answer to it is marked."""

import gc
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.course import checks
from minigrad.course.checking.case import Ambiguous, Case, Unexplained, Wrong
from minigrad.course.checking.errors import describe, students_line
from minigrad.course.checking.source import slips
from minigrad.course.checking.watch import Endless, Watched, forbidden_code

Judge = Callable[[Any, Case], None]
PROJECT = 17  # the number of the one notebook of exercises that belongs to no lesson


@dataclass(frozen=True)
class Part:
    """One thing that an answer must do. Its points are earned by passing all of its cases."""

    title: str
    points: int
    cases: int
    judge: Judge


@dataclass
class Mark:
    """The verdict on one answer: the points that it earned, and a line for each part."""

    status: str  # "passed", "not yet" or "not attempted"
    points: int = 0
    lines: list[str] = field(default_factory=list)
    tapes: dict[str, Any] = field(default_factory=dict)

    @property
    def rank(self) -> tuple[int, bool]:
        """Of several marks for one exercise, the one that is highest by this counts."""
        return self.points, self.status != "not attempted"


@dataclass
class Exercise:
    """A task whose answer is the function or class called `answer` in the student's notebook."""

    id: str  # "4.2" is the second exercise of lesson 4
    title: str
    answer: str
    forbid: Sequence[Any] = ()  # the library's own versions: functions, classes or modules
    instead: str = "The exercise is to write yours."  # what to do, if one of those is called
    watch: bool = False  # record the answer's events, as is done anyway if anything is forbidden
    max_lines: int | None = None  # a case that runs more of the answer's lines is an endless loop
    unneeded: Sequence[str] = ()  # names that a right answer may leave unused
    parts: list[Part] = field(default_factory=list)

    @property
    def hints(self) -> list[str]:
        """From the gentlest to the plainest."""
        return checks.HINTS[self.id]

    @property
    def points(self) -> int:
        """The points of all the parts together."""
        return sum(part.points for part in self.parts)

    def part(self, title: str, points: int, cases: int = 3) -> Callable[[Judge], Judge]:
        """Add the decorated `judge(answer, case)`, which raises `Wrong` or returns, as a part."""

        def add(judge: Judge) -> Judge:
            self.parts.append(Part(title, points, cases, judge))
            return judge

        return add

    def mark(self, answer: Any, seed: int = 0) -> Mark:
        """Run `answer` through every part, on cpu, and leave the random stream as it was."""
        mark, untouched = Mark("not yet"), 0
        faults: list[Wrong] = []
        with mg.device("cpu"), mg.enable_grad(), _isolated():
            for part in self.parts:
                try:
                    fault = self._try_part(part, answer, seed, mark)
                except _UsedLibrary as used_library:
                    return Mark("not yet", lines=[str(used_library)])
                except _NotAttempted:
                    fault = Wrong("it reaches `raise NotImplementedError()`. Put your code there.")
                    untouched += 1
                mark.points += 0 if fault else part.points
                mark.lines.append(f"{part.title}: {_said(fault, faults)}")
                faults += [fault] if fault else []
        if untouched == len(self.parts):
            return Mark("not attempted")
        if faults:
            mark.lines += [f"in your code: {slip}" for slip in slips(answer, self.unneeded)]
        else:
            mark.status = "passed"
        return mark

    def _try_part(self, part: Part, answer: Any, seed: int, mark: Mark) -> Wrong | None:
        """The first fault in a part's cases. If it has several causes, the next cases choose."""
        ambiguous = None
        for index in range(part.cases):
            key = [seed, *map(int, self.id.split(".")), self.parts.index(part), index]
            case = Case(np.random.default_rng(key), index)
            fault = self._try_case(part, answer, case)
            if case.tapes and (fault or not mark.tapes):
                mark.tapes = case.tapes
            if isinstance(fault, Ambiguous):
                ambiguous = ambiguous or fault
            elif fault:
                return ambiguous if ambiguous and isinstance(fault, Unexplained) else fault
        return ambiguous

    def _try_case(self, part: Part, answer: Any, case: Case) -> Wrong | None:
        """Run one case. Return what is wrong with the answer, or None."""
        mg.manual_seed(case.integer(0, 2**31 - 1))
        forbidden = forbidden_code(self.forbid) if self.forbid or self.watch else None
        watched = Watched(answer, self.answer, case, forbidden, self.max_lines)
        fault = None
        try:
            with np.errstate(all="ignore"):
                part.judge(watched, case)
        except Wrong as wrong:
            fault = type(wrong)(str(wrong))  # a copy: the traceback holds tensors
        except (Exception, SystemExit, Endless) as error:
            is_blank = isinstance(error, NotImplementedError) and not error.args
            if is_blank and students_line(error) is not None:
                raise _NotAttempted from None
            fault = Wrong(describe(error, watched, self.id))
        if watched.used_library:
            name = watched.used_library
            raise _UsedLibrary(f"This calls the library's own version, `{name}`. {self.instead}")
        return fault


def notebook_folder() -> Path:
    """Where the lessons and blank exercises are: in an installed package, or beside a checkout."""
    packaged = Path(__file__).parents[1] / "notebooks"
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "notebooks"


def lessons() -> list[int]:
    """The lessons that have exercises, and then the project."""
    names = (module.name for module in pkgutil.iter_modules(checks.__path__))
    return sorted(int(name[-2:]) for name in names if re.fullmatch(r"lesson\d\d", name)) + [PROJECT]


def title(lesson: int) -> str:
    """What a notebook of exercises is called in a message."""
    return "The project" if lesson == PROJECT else f"Lesson {lesson}"


def exercises(lesson: int) -> list[Exercise]:
    """The exercises of a lesson, in order."""
    if lesson not in lessons():
        raise ValueError(f"Lesson {lesson} has no exercises. These have: {lessons()}.")
    name = "project" if lesson == PROJECT else f"lesson{lesson:02}"
    module = importlib.import_module(f"{checks.__name__}.{name}")
    found = {value.id: value for value in vars(module).values() if isinstance(value, Exercise)}
    return [found[id] for id in sorted(found) if id.startswith(f"{lesson}.")]


def find(id: str) -> Exercise:
    """The exercise with this id."""
    match = re.fullmatch(r"(\d+)\.\d+", str(id))
    if not match:
        raise ValueError(f'An exercise is named by its number, such as "4.2", not by {id!r}.')
    known = {exercise.id: exercise for exercise in exercises(int(match[1]))}
    if match[0] not in known:
        others = f"{title(int(match[1]))} has {', '.join(known)}"
        raise ValueError(f"There is no exercise {id}. {others}.")
    return known[match[0]]


class _NotAttempted(Exception):
    """The answer still reaches `raise NotImplementedError()`."""


class _UsedLibrary(Exception):
    """The answer called the library's own version of what it should implement."""


def _said(fault: Wrong | None, earlier: list[Wrong]) -> str:
    """A part's line. One cause is enough to work on, so its other symptoms are left out."""
    if fault is None:
        return "right."
    is_explained = any(not isinstance(each, Unexplained) for each in earlier)
    if is_explained or (earlier and isinstance(fault, Unexplained)):
        return "not yet. Mend the fault above first."
    return str(fault)


@contextmanager
def _isolated() -> Iterator[None]:
    """Restore the random stream afterwards, and collect no old garbage during a measurement."""
    state, collecting = mg.get_rng_state(), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        mg.set_rng_state(state)
        if collecting:
            gc.enable()
