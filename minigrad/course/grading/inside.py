"""The part of the grader that runs inside a student's kernel.

The notebook runs from the top, and each call of `check` marks the answer then and there, with the
private seed. What has not passed by the end is tried once more, and the best mark counts.
"""

import ast
import asyncio
import faulthandler
import json
import os
import re
import signal
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TextIO

import minigrad as mg
from minigrad import course
from minigrad.course.checking.exercise import Exercise, Mark, exercises, find
from minigrad.course.grading.shell import Shell, Statement

MEMORY = 4 * 2**30
OWN = "the notebook's own code"  # the account for all time but the checks'
CRASHED = "killed the kernel: it crashed or ran out of memory."
ADVICE = "If it is no endless loop, raise --timeout."


@dataclass
class Job:
    """What a kernel is to do, and what earlier kernels have found out about the same notebook."""

    lesson: int
    seed: int
    timeout: int
    given: list[str]  # the code of the blank copy
    cells: list[tuple[int, str]]  # the student's
    marks: dict[str, Any] = field(default_factory=dict)  # the best so far, by exercise
    lost: dict[str, str] = field(default_factory=dict)  # the steps to skip: "crashed" or "hung"
    spent: float = 0  # seconds, on statements that hung
    starts: int = 0  # that have failed


def main(job_file: str, journal_file: str) -> None:
    """Do the job, and write what happens to the journal."""
    threading.Thread(target=_end_with_grader, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # so that `input()` fails at once
    if sys.platform == "linux":  # keep a runaway list from starving the other kernels
        import resource

        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    with open(job_file, encoding="utf-8") as file:
        job = Job(**json.load(file))
    with open(journal_file, "a", encoding="utf-8", buffering=1) as journal:
        asyncio.run(Session(job, journal).run())


def _end_with_grader(pipe: int) -> None:
    """The grader writes nothing to our input. So a read returns only when the grader is gone."""
    os.read(pipe, 1)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


class Session:
    """One run through a notebook."""

    def __init__(self, job: Job, journal: TextIO) -> None:
        self.job, self.journal = job, journal
        self.exercises = {exercise.id: exercise for exercise in exercises(job.lesson)}
        self.marks = {id: Mark(*fields) for id, fields in job.marks.items()}
        self.checked: dict[str, Any] = {}  # by exercise, the answer that was last tried
        self.too_slow: list[Any] = []  # answers that have timed out
        self.faults: dict[str, tuple[int, str]] = {}  # by step, its cell and what went wrong
        self.waiting: list[tuple[int, str, Statement]] = []  # for a name that is not defined yet
        self.place = ""  # "7" in cell 7, and "7.2" in a piece of it; "" outside the notebook
        self.commands: set[int] = set()  # the cells whose shell commands were not run
        self.steps: list[str] = []  # that are running: a statement, and perhaps a check in it
        self.spent = defaultdict(float, {OWN: job.spent})  # seconds, by exercise or `OWN`
        self.shell = Shell.start()
        self.shell.on_command = lambda: self.commands.add(self.cell)
        for module in course, course.feedback:
            vars(module).update(check=self._check, progress=lambda: None)

    @property
    def cell(self) -> int:
        """The number of the cell that is running."""
        return int(self.place.partition(".")[0] or 0)

    async def run(self) -> None:
        """Run the blank copy, so that deleted imports cost nothing; then the student's."""
        self.shell.on_statement = _run_or_raise
        for source in self.job.given:
            await self.shell.run(source)
        for exercise in self.exercises.values():
            self.shell.user_ns.pop(exercise.answer, None)
        library = dict(vars(mg))
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # from here on, errors are the student's
        sys.path.insert(0, "")

        self.shell.on_statement = self._on_statement
        for number, source in self.job.cells:
            await self._run_cell(str(number), source)
        await self._run_waiting()

        vars(mg).update(library)  # undo a slip such as `mg.manual_seed = 42`
        self.place = "0"
        for exercise in self.exercises.values():
            self._check_at_the_end(exercise)
        self._tell("end", list(self.faults.values()), sorted(self.commands))

    async def _run_cell(self, place: str, source: str) -> None:
        """If it is not valid code, run each of its definitions and imports that is."""
        self.place = place
        if error := await self.shell.run(source):
            pieces = re.split(r"\n(?=(?:def|class|import|from) )", source)
            self.faults[place] = self.cell, f"has invalid code: {_describe(error)}"
            for number, piece in enumerate(pieces if len(pieces) > 1 else []):
                await self._run_cell(f"{place}.{number}", piece)

    async def _on_statement(self, node: ast.stmt, statement: Statement) -> None:
        name = f"{self.place}:{len(self.steps)}:{node.lineno}:{node.col_offset}"
        await self._run_statement(name, statement)

    async def _run_statement(self, name: str, statement: Statement) -> None:
        if lost := self.job.lost.get(name):
            hung = f"timed out: a notebook's own code has {self.job.timeout} s in all. {ADVICE}"
            self.faults[name] = self.cell, CRASHED if lost == "crashed" else hung
            return
        with self._timing(name, OWN):
            error = await statement()
        self.faults.pop(name, None)
        if error is not None:
            self.faults[name] = self.cell, f"raised {_describe(error)}"
            if isinstance(error, NameError):
                self.waiting.append((self.cell, name, statement))

    async def _run_waiting(self) -> None:
        """Try again what lacked a name, as long as that helps: its cell may have been moved."""
        while waiting := self.waiting:
            self.waiting = []
            for cell, name, statement in waiting:
                self.place = str(cell)
                await self._run_statement(name, statement)
            if len(self.waiting) >= len(waiting):
                break

    def _check(self, exercise: str, answer: Any) -> None:
        """What `check` does in this kernel."""
        found = find(exercise)
        if self.place and found.id in self.exercises:
            self.checked[found.id], before = answer, self.checked.get(found.id)
            if self.spent[found.id] < 2 * self.job.timeout:
                self._mark(found, answer, f"in {self.steps}", answer is not before)

    def _check_at_the_end(self, exercise: Exercise) -> None:
        """Try the answer by its own name, and by the one that the student gave to `check`."""
        names, checked = self.shell.user_ns, self.checked.get(exercise.id)
        renamed = names.get(getattr(checked, "__name__", None), checked)
        answers = {id(each): each for each in (renamed, names.get(exercise.answer))}
        for number, answer in enumerate(answers.values()):
            if answer is not None:
                self._mark(exercise, answer, f"end {number}", answer is not checked)

    def _mark(self, exercise: Exercise, answer: Any, where: str, is_new: bool) -> None:
        best = self.marks.get(exercise.id)
        if best and best.status == "passed" or any(answer is each for each in self.too_slow):
            return
        mark = self._try(exercise, answer, f"{exercise.id} {where}")
        if best is None or (*mark.rank, is_new) > (*best.rank, False):
            self.marks[exercise.id] = mark
            self._tell("mark", exercise.id, [mark.status, mark.points, mark.lines])

    def _try(self, exercise: Exercise, answer: Any, name: str) -> Mark:
        if name not in self.job.lost:
            try:
                with self._timing(name, exercise.id):
                    return exercise.mark(answer, self.job.seed)
            except BaseException as error:
                cause = f"could not be checked: {_describe(error)}"
        elif self.job.lost[name] == "hung":
            self.too_slow.append(answer)
            cause = f"timed out after {self.job.timeout} s. {ADVICE}"
        else:
            cause = CRASHED
        return Mark("failed", lines=[f"`{exercise.answer}` {cause}"])

    @contextmanager
    def _timing(self, name: str, account: str) -> Iterator[None]:
        """Tell the grader of a step, and of its time. A check stops the clock of its statement."""
        timeout, start, before = self.job.timeout, monotonic(), sum(self.spent.values())
        # When its time is up, a notebook still has a little for each definition and import.
        little = min(timeout, 5 if self.spent[OWN] < 2 * timeout else 1)
        seconds = max(timeout - self.spent[OWN], little) if account == OWN else timeout
        self.steps.append(name)
        self._tell("step", name, seconds, account == OWN)
        # Within one long call, such as `9**9**9`, no thread of ours could see the grader go.
        faulthandler.dump_traceback_later(timeout + 60, file=2, exit=True)
        try:
            yield
        finally:
            inner = sum(self.spent.values()) - before
            self.spent[account] += monotonic() - start - inner
            self._tell("done", self.steps.pop())

    def _tell(self, *event: Any) -> None:
        self.journal.write(json.dumps(event) + "\n")


async def _run_or_raise(node: ast.stmt, statement: Statement) -> None:
    if error := await statement():
        raise error


def _describe(error: BaseException) -> str:
    line = (error.text or "").strip() if isinstance(error, SyntaxError) else ""
    at = f" (at `{line:.80}`)" if line else ""
    return traceback.format_exception_only(error)[-1].strip()[:300] + at
