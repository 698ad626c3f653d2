"""`minigrad grade`: mark in parallel, so that no file's failure reaches another's row."""

import secrets
import tempfile
import threading
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from tqdm import tqdm

from minigrad.course.checking.exercise import exercises, title
from minigrad.course.grading import kernel, report, sandbox
from minigrad.course.grading.files import Lister
from minigrad.course.grading.marking import Marking
from minigrad.course.grading.notebook import Aside, Unreadable, lessons_in, read
from minigrad.course.grading.report import Row
from minigrad.course.grading.submissions import Submission, discover

FAILED = "the grader failed"


def run(options: Namespace) -> None:
    """Mark a folder, a zip or a notebook, and write `grades.csv` and `feedback/`."""
    sent, output = options.submissions, options.output
    table, feedback = output / "grades.csv", output / "feedback"
    if options.seed is None:
        options.seed = secrets.randbelow(10**9)
    if options.lesson is not None:
        exercises(options.lesson)  # raises if there are none
    if output.is_file():
        raise ValueError(f"{output} is a file. Give --output a folder for the marks to go in.")
    if (table.exists() or feedback.exists()) and not options.overwrite:
        raise ValueError(f"{output} has results already. Pass --overwrite, or another --output.")
    if table.exists():
        table.open("a").close()  # fail now, not afterwards, if a spreadsheet has locked it

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        ours = {path.resolve() for path in (output, table, feedback)}
        files = Lister(Path(scratch), options.max_size, skip=ours).files(sent)
        submissions = discover(files, sent.resolve().name, options.depth)
        if not options.no_sandbox:
            sandbox.require()
        output.mkdir(parents=True, exist_ok=True)
        rows = _mark_all(submissions, options)

    faults = [note for row in rows for note in row.notes if note.startswith(FAILED)]
    if all(row.lesson is None for row in rows):
        faults.append("nothing was marked" + "".join(f": {row.notes[0]}" for row in rows[:1]))
    if faults and table.exists():
        raise ValueError(f"{faults[0]}. The earlier results are kept: try another --output.")
    with ThreadPoolExecutor() as thread:  # which Ctrl-C does not stop halfway
        thread.submit(report.write, rows, options.seed, output).result()
    for file in sorted(set(files).difference(*(each.sent for each in submissions)), key=str):
        print(f"not a student's: {file}")
    print(report.summary(rows, options.seed, output))
    if faults:
        raise ValueError(f"{faults[0]}. Each row's cause is in its `notes`.")


def _mark_all(submissions: list[Submission], options: Namespace) -> list[Row]:
    stop = threading.Event()
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            marked = pool.map(partial(_mark, options=options, stop=stop), submissions)
            rows = list(chain.from_iterable(tqdm(marked, "marking", len(submissions), unit="file")))
        finally:  # after Ctrl-C, end the kernels and start no more
            stop.set()
            pool.shutdown(cancel_futures=True)
    students = groupby(rows, lambda row: row.submission.student)
    return [row for _, theirs in students for row in _rows_of_student(list(theirs))]


def _mark(submission: Submission, options: Namespace, stop: threading.Event) -> list[Row]:
    start = partial(kernel.run, submission=submission, sandboxed=not options.no_sandbox, stop=stop)
    try:
        cells = read(submission.file)
        lessons = lessons_in(cells)
        if options.lesson is not None:
            if options.lesson not in lessons:
                raise Aside(f"the exercises of {title(lessons[0]).lower()}, not {options.lesson}")
            lessons = [options.lesson]
        markings = {n: Marking(cells, n, options.seed, options.timeout) for n in lessons}
        return [Row(submission, n, *each.run(start)) for n, each in markings.items()]
    except Unreadable as cause:
        return [Row(submission, notes=[str(cause)], aside=isinstance(cause, Aside))]
    except Exception as error:
        return [Row(submission, notes=[f"{FAILED}: {type(error).__name__}: {error}"])]


def _rows_of_student(rows: list[Row]) -> list[Row]:
    """Flag repeated attempts. Who sent the whole course folder needs no row for each lesson."""
    sent = {file for row in rows for file in row.submission.sent}
    rows = [row for row in rows if not row.aside] or rows[:1]
    if rest := sent - {row.submission.file for row in rows}:
        names = [f"{file} ({file.fault})" if file.fault else str(file) for file in rest]
        names.sort(key=lambda name: (not name.endswith(")"), name))
        more = f" and {len(names) - 10} more" if len(names) > 10 else ""
        rows[0].unmarked = f"also sent, and not marked: {', '.join(names[:10])}{more}."
    for row in rows:
        order = row.submission.label.order
        attempts = sorted(
            other.submission.label.order
            for other in rows
            if other.lesson == row.lesson or None in (other.lesson, row.lesson)
        )
        if len(attempts) > 1 and (attempts.count(order) > 1 or 0 in attempts):
            row.attempt = f"one of {len(attempts)} attempts, in no known order."
        elif len(attempts) > 1:
            which = "the latest" if order == attempts[-1] else "not the latest"
            row.attempt = f"attempt {attempts.index(order) + 1} of {len(attempts)}, {which}."
    return rows
