"""Marks a notebook by the grader's rules, which are in `grading/inside.py` and need IPython.

The notebook runs from the top, and goes on past an error. Each `check` marks its answer then and
there. What has not passed by the end is tried once more, and the best mark counts.
"""

import re

import minigrad as mg
from minigrad import course
from minigrad.course.checking.exercise import Mark, find
from minigrad.course.feedback import verdict
from minigrad.course.page.cells import Notebook, Statement
from minigrad.course.page.screen import Screen, for_viewer


class Marking:
    """One run through a notebook. The screen gets each mark that is an exercise's best so far."""

    def __init__(self, ids: list[str], screen: Screen) -> None:
        self.exercises = {id: find(id) for id in ids}
        self.screen, self.notebook = screen, Notebook()
        self.best: dict[str, Mark] = {}
        self.checked_as: dict[str, str] = {}  # the name of the function that `check` was given
        self.waiting: list[Statement] = []  # for a name that is not defined yet

    def run(self, cells: dict[str, str]) -> None:
        """Run and mark a notebook, given as the source of each cell by its name."""
        for module in course, course.feedback:
            vars(module).update(check=self._check, progress=lambda: None)
        names, library = self.notebook.names, dict(vars(mg))
        for name, source in cells.items():
            self._run_cell(name, source)
        self.screen.start("the notebook's end")
        for _ in range(len(self.waiting)):  # each may supply what the one before it lacked
            self.waiting = [each for each in self.waiting if self._lacks_a_name(each)]
        vars(mg).update(library)  # undo a slip such as `mg.manual_seed = 42`
        for id, exercise in self.exercises.items():
            for name in dict.fromkeys([self.checked_as.get(id, ""), exercise.answer]):
                if names.get(name) is not None:
                    self._check(id, names[name])
            if id not in self.best:
                self._keep(id, Mark("not yet", lines=[f"There is no working `{exercise.answer}`."]))

    def _run_cell(self, name: str, source: str) -> None:
        """If it is not valid code, run each of its definitions and imports that is."""
        self.screen.start(name)
        statements: list[Statement] = []
        if self.screen.attempt(lambda: statements.extend(self.notebook.statements(name, source))):
            pieces = re.split(r"\n(?=(?:def|class|import|from) )", source)
            for number, piece in enumerate(pieces if len(pieces) > 1 else [], start=1):
                self._run_cell(f"part {number} of {name}", piece)
        self.waiting += [each for each in statements if self._lacks_a_name(each)]

    def _lacks_a_name(self, statement: Statement) -> bool:
        """Run a statement, and say whether it ended in a NameError."""
        return isinstance(self.screen.attempt(statement), NameError)

    def _check(self, exercise: str, answer: object) -> None:
        best = self.best.get(id := find(exercise).id)
        self.checked_as[id] = getattr(answer, "__name__", "")
        if id in self.exercises and not (best and best.status == "passed"):
            self.screen.attempt(lambda: self._keep(id, self.exercises[id].mark(answer)))

    def _keep(self, id: str, mark: Mark) -> None:
        if id not in self.best or mark.rank > self.best[id].rank:
            self.best[id] = Mark(mark.status, mark.points)
            headline = verdict(self.exercises[id], self.best[id])  # the page wraps the other lines
            fields = vars(mark) | {"tapes": for_viewer(mark.tapes)}
            self.screen.send("mark", id=id, headline=headline, **fields)
