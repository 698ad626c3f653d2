"""Write the marks down: one CSV for the instructor, and a text file for each student."""

import csv
import io
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from pathvalidate import sanitize_filename

from minigrad.course.checking.exercise import Mark, exercises, find, title
from minigrad.course.feedback import verdict
from minigrad.course.grading.submissions import Submission
from minigrad.memory.files import write_whole

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
NOT_TEXT = re.compile(rf"(?i)\s*([-=+@#$£€(.\d]|(true|false)\s*$|({MONTHS})[a-z]*\W*\d)")
# How a file of feedback starts.
FEEDBACK = re.compile(rb".*( was not marked: |\n(Lesson \d+|The project): \d+ of \d+ points)")


@dataclass
class Row:
    """One lesson of one file. With no lesson, the file could not be marked and `notes` say why."""

    submission: Submission
    lesson: int | None = None
    marks: dict[str, Mark] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    aside: bool = False  # a sound notebook, but not one that is being marked
    attempt: str = ""  # which it is, if the student sent several
    unmarked: str = ""  # what else the student sent

    @property
    def score(self) -> int:
        """The points earned."""
        return sum(mark.points for mark in self.marks.values())

    @property
    def out_of(self) -> int:
        """The points that could have been earned."""
        return sum(find(id).points for id in self.marks)


def as_text(value: str) -> str:
    """Put an apostrophe before what a spreadsheet would take for a formula, a number or a date."""
    value = _printable(value)
    return f"'{value}" if NOT_TEXT.match(value) else value


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def write(rows: list[Row], seed: int, output: Path) -> None:
    """Write `grades.csv` and `feedback/`. Nothing earlier is touched until all is on the disk."""
    table, folder = output / "grades.csv", output / "feedback"
    texts: dict[str, str] = {}
    for row in rows:
        earlier = texts.get(row.submission.student, "")
        texts[row.submission.student] = f"{earlier}\n\n{_feedback(row)}\n".lstrip("\n")
    stale = _earlier_feedback(table, folder, list(texts))
    taken = {path.name.casefold() for path in folder.glob("*") if path not in stale}
    with tempfile.TemporaryDirectory(prefix=".", dir=output) as drafts:
        for student, text in texts.items():
            name = _file_name(student)
            while f"{name}.txt".casefold() in taken:  # "ana" and "Ana" are one file on Windows
                name += "_"
            taken.add(f"{name}.txt".casefold())
            write_whole(Path(drafts, f"{name}.txt"), text.encode(errors="replace"))
        folder.mkdir(exist_ok=True)
        # The BOM tells Excel that the accents are UTF-8.
        write_whole(table, as_csv(rows, seed).encode("utf-8-sig", errors="replace"))
        for path in stale:
            path.unlink()
        for draft in Path(drafts).iterdir():
            draft.replace(folder / draft.name)


def _earlier_feedback(table: Path, folder: Path, students: list[str]) -> list[Path]:
    """The files that an earlier run wrote: each has a student's name, and starts as ours do."""
    lines = table.read_text("utf-8-sig", "replace").splitlines() if table.exists() else []
    earlier = [row[0].removeprefix("'") for row in csv.reader(lines) if row]
    names = {_file_name(student).rstrip("_") for student in students + earlier}
    named = [path for path in folder.glob("*.txt") if path.stem.rstrip("_") in names]
    return [path for path in named if FEEDBACK.match(path.read_bytes())]


def _file_name(student: str) -> str:
    return sanitize_filename(student, "_", max_len=200)


def as_csv(rows: list[Row], seed: int) -> str:
    """The table of marks, with a column for each exercise of the lessons in `rows`."""
    lessons = sorted({row.lesson for row in rows if row.lesson})
    ids = [exercise.id for lesson in lessons for exercise in exercises(lesson)]
    head = ["student", "lesson", "score", "out of", *(f"exercise {id}" for id in ids)]
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*head, "notes", "file", "seed"])
    for row in rows:
        totals = [row.lesson, row.score, row.out_of] if row.lesson else ["", "", ""]
        points = [row.marks[id].points if id in row.marks else "" for id in ids]
        notes, file = as_text(" | ".join(_notes(row))), as_text(str(row.submission.file))
        writer.writerow([as_text(row.submission.student), *totals, *points, notes, file, seed])
    return text.getvalue()


def _notes(row: Row) -> list[str]:
    """What an instructor should know of a row: first of all, the cause of each lost mark."""
    lost = [
        f"exercise {id}: {_cause(mark)}"
        for id, mark in row.marks.items()
        if mark.status != "passed"
    ]
    cells = [note for note in row.notes if not _is_already_reported(note, lost)]
    more = [f"{len(cells) - 5} more cells: see the feedback."] if len(cells) > 5 else []
    notes = [row.attempt, *lost, *cells[:5], *more, row.submission.label.note, row.unmarked]
    return list(filter(None, notes))


def _cause(mark: Mark) -> str:
    return " ".join(line for line in mark.lines if not line.endswith(": right.")) or mark.status


def _is_already_reported(note: str, failed: list[str]) -> bool:
    """Whether an exercise's own note already gives this cell and its fault."""
    return any(re.sub(r", which defines `\w+`,", "", line).endswith(f": {note}") for line in failed)


def summary(rows: list[Row], seed: int, output: Path) -> str:
    """What to tell the instructor at the end."""
    unmarked = [row for row in rows if row.lesson is None]
    lines = [f"not marked: {row.submission.file}: {row.notes[0]}" for row in unmarked]
    if repeated := sorted({row.submission.student for row in rows if row.attempt}):
        lines.append(f"A row for each of several attempts: {', '.join(repeated)}.")
        lines.append("If those are sections and not students, grade again with --depth.")
    students = len({row.submission.student for row in rows})
    lines += [
        f"Students: {students}. Rows: {len(rows) - len(unmarked)} marked, {len(unmarked)} not. "
        f"Seed: {seed}.",
        f"Marks are in {output / 'grades.csv'}, and feedback is in {output / 'feedback'}.",
    ]
    return "\n".join(map(_printable, lines))


def _feedback(row: Row) -> str:
    if row.lesson is None:
        return f"{row.submission.file} was not marked: {' '.join(row.notes)}"
    blocks = [f"{row.submission.file}\n{title(row.lesson)}: {row.score} of {row.out_of} points."]
    blocks += [f"This is {row.attempt}"] if row.attempt else []
    blocks += [verdict(find(id), mark) for id, mark in row.marks.items()]
    if row.notes:
        blocks.append("\n- ".join(["Cells that did not run to their end:", *row.notes[:20]]))
    return "\n\n".join(blocks)
