"""Mark one notebook, whatever it does to its kernel, and find the cause of each missing answer."""

import re
from collections.abc import Callable

from minigrad.course.checking.exercise import Mark, exercises
from minigrad.course.grading.inside import Job
from minigrad.course.grading.notebook import Cell, blank, defines


class Marking:
    """The marking of one lesson's exercises in one notebook."""

    def __init__(self, cells: list[Cell], lesson: int, seed: int, timeout: int) -> None:
        self.cells, self.exercises = cells, exercises(lesson)
        given = [cell.source for cell in blank(lesson) if cell.is_code]
        code = [cell for cell in cells if cell.is_code]
        self.job = Job(lesson, seed, timeout, given, [(c.number, c.source) for c in code])
        unchanged = {"", *map(_essence, given)}
        self.changed = [cell for cell in code if _essence(cell.source) not in unchanged]
        self.faults: dict[int, str] = {}  # by cell, the first thing that went wrong in it

    def run(self, kernel: Callable[[Job], list | None]) -> tuple[dict[str, Mark], list[str]]:
        """The marks by exercise, and notes on the cells that did not run to their end."""
        ending: list | None = None if self.changed else [[], []]
        while ending is None:
            ending = kernel(self.job)
        faults, commands = ending
        self.faults = dict(reversed(faults))
        marks = {}
        for exercise in self.exercises:
            mark = Mark(*self.job.marks[exercise.id]) if exercise.id in self.job.marks else None
            if mark is None or mark.status == "not attempted":
                mark = self._explain(exercise.answer, was_defined=mark is not None)
            marks[exercise.id] = mark
        # The check of a missing answer fails too, which is no news.
        echoes = [f"raised NameError: name '{each.answer}' is" for each in self.exercises]
        notes = [
            f"cell {cell} {fault}"
            for cell, fault in sorted(self.faults.items())
            if not fault.startswith(tuple(echoes))
        ]
        if any(mark.status != "passed" for mark in marks.values()):
            notes += [f"cell {n} has a shell command: none is run." for n in commands]
        return marks, notes

    def _explain(self, name: str, was_defined: bool) -> Mark:
        """Why there is no answer of this name, or only one that is not implemented."""
        own = [cell.number for cell in self.changed if defines(cell.source, name)]
        others = [cell for cell in self.cells if defines(cell.source, name)]
        text = [cell.number for cell in others if not cell.is_code]
        if broken := [number for number in own if number in self.faults]:
            cause = f"cell {broken[-1]}, which defines `{name}`, {self.faults[broken[-1]]}"
        elif own and was_defined:
            cause = f"`{name}` was changed, but still reaches `raise NotImplementedError()`."
        elif own:
            cause = f"cell {own[-1]} has `{name}`, but running the notebook leaves it undefined."
        elif was_defined or any(cell.is_code for cell in others):
            return Mark("not attempted")
        elif text:
            cause = f"`{name}` is in cell {text[-1]}, which is text and not code."
        else:
            cause = f"no cell defines `{name}`. Was it deleted or renamed?"
        return Mark("failed", lines=[cause])


def _essence(source: str) -> str:
    """Code less its comments and blank lines, to tell whether a student has changed it."""
    return re.sub(r"(?m)^\s*(#.*)?$\n?", "", source).strip()
