"""Read a notebook, whatever saved it, and tell which lessons' exercises it holds."""

import re
from dataclasses import dataclass

import nbformat

from minigrad.course.checking.exercise import exercises, lessons, notebook_folder
from minigrad.course.grading.files import File

HEADING = re.compile(r"^#+ Exercise (\d+\.\d+)", re.MULTILINE)
CHECK = re.compile(r"""^[^#\n]*\bcheck\(\s*(?:exercise *= *)?["']?(\d+\.\d+)""", re.MULTILINE)
DAMAGE = {rb"\n<<<<<<<": "in a git merge conflict", rb"^\s*<": "a web page"}
UNSEEN = str.maketrans("\xa0", " ", "\r\ufeff")


class Unreadable(Exception):
    """Why a file cannot be marked, in words for its row."""


class Aside(Unreadable):
    """A sound notebook, but not the one that is being marked."""


@dataclass(frozen=True)
class Cell:
    """The text of one notebook cell."""

    number: int  # counting from 1, text cells included
    is_code: bool
    source: str


def read(file: File) -> list[Cell]:
    """A notebook's cells. Only their text matters: editors lose or rewrite all the rest."""
    if file.fault or file.path is None:
        raise Unreadable(file.fault)
    if not file.is_notebook:
        raise Unreadable("not a notebook: this file is not in .ipynb format")
    content = file.path.read_bytes()
    try:
        return cells_of(nbformat.convert(nbformat.reader.reads(content), 4))
    except Exception as error:  # what nbformat raises depends on what is missing
        cause = next((name for sign, name in DAMAGE.items() if re.search(sign, content)), None)
        cause = cause or f"cut short, edited by hand or not in UTF-8 ({error.__cause__ or error})"
        raise Unreadable(f"Jupyter could not open this notebook: it is {cause}") from None


def cells_of(notebook: nbformat.NotebookNode) -> list[Cell]:
    """The cells of a notebook, less what is pasted into them unseen."""
    return [
        Cell(number, cell.cell_type == "code", cell.source.translate(UNSEEN))
        for number, cell in enumerate(notebook.cells, start=1)
    ]


def blank(lesson: int) -> list[Cell]:
    """The cells of a lesson's exercises, as they are handed out."""
    path = next(notebook_folder().glob(f"exercises/{lesson:02}_*.ipynb"))
    return read(File((path.name,), path))


def defines(source: str, name: str) -> bool:
    """Whether text, which need not be valid Python, seems to define `name`."""
    pattern = rf"^[ \t]*(def|class) +{name}\b|^{name} *=|^from (?!minigrad).* import .*\b{name}\b"
    return bool(re.search(pattern, source, re.MULTILINE))


def lessons_in(cells: list[Cell]) -> list[int]:
    """Which lessons' exercises a notebook holds, judged by its text and never by its name."""
    if found := named_lessons(cells):
        return found
    if title := re.match(r"# (\d+)\. ", _join(cells, code=False)):
        raise Aside(f"this is lesson {title[1]} itself, not its notebook of exercises")
    counts = {lesson: sum(_signs(cells, lesson)) for lesson in lessons()}
    if not (most := max(counts.values())):
        raise Aside("no exercise of this course was found in the notebook")
    return [lesson for lesson, count in counts.items() if count == most]


def named_lessons(cells: list[Cell]) -> list[int]:
    """The lessons of which an exercise has left two signs. One alone may be a remark."""
    ids = HEADING.findall(_join(cells, code=False)) + CHECK.findall(_join(cells, code=True))
    named = {int(id.partition(".")[0]) for id in ids}
    return [n for n in lessons() if n in named and max(_signs(cells, n)) > 1]


def _signs(cells: list[Cell], lesson: int) -> list[int]:
    """For each exercise, how many are there of its heading, its answer and its check."""
    code = _join(cells, code=True)
    headed, checked = HEADING.findall(_join(cells, code=False)), CHECK.findall(code)
    return [
        (each.id in headed) + defines(code, each.answer) + (each.id in checked)
        for each in exercises(lesson)
    ]


def _join(cells: list[Cell], code: bool) -> str:
    return "\n".join(cell.source for cell in cells if cell.is_code == code)
