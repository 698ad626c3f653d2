"""Reading a notebook, and telling which lesson's it is."""

import json

import nbformat
import pytest
from course_files import BLANKS, ROOT, code, handed_in, notebook_of, save

from minigrad.course.checking.exercise import exercises, lessons
from minigrad.course.grading.files import File
from minigrad.course.grading.notebook import Aside, Unreadable, lessons_in, read


def file(path):
    return File((path.name,), path)


def lessons_of(cells, tmp_path):
    return lessons_in(read(file(save(notebook_of(*cells), tmp_path / "x.ipynb"))))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_encoding_reads_the_same_under_any_name(encoding, tmp_path):
    notebook = handed_in(1)
    notebook["cells"].append(code("name = 'Zoë'"))
    clean, other = save(notebook, tmp_path / "clean.ipynb"), tmp_path / "other"
    other.write_bytes(clean.read_text(encoding="utf-8").encode(encoding))
    assert file(other).is_notebook and read(file(other)) == read(file(clean))


def test_what_jupyter_could_not_open_is_told_why(tmp_path):
    path = tmp_path / "old.ipynb"
    path.write_bytes(json.dumps(notebook_of(code("'Zoë'")), ensure_ascii=False).encode("cp1252"))
    with pytest.raises(Unreadable, match="not in UTF-8 .*0xeb"):
        read(file(path))


def test_nbformat_3_as_nbformat_writes_it(tmp_path):
    old = tmp_path / "old"
    nbformat.write(nbformat.read(BLANKS[4], as_version=4), old, version=3)
    assert json.loads(old.read_text(encoding="utf-8"))["nbformat"] == 3
    assert file(old).is_notebook
    codes = [[c.source for c in read(file(path)) if c.is_code] for path in (old, BLANKS[4])]
    assert codes[0] == codes[1]


@pytest.mark.parametrize("lesson", lessons())
def test_a_lesson_is_recognised_from_its_answers_alone(lesson, tmp_path):
    cells = [each for each in handed_in(lesson)["cells"] if each["id"].endswith("answer")]
    assert lessons_of(cells, tmp_path) == [lesson]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_a_lesson_itself_is_not_its_exercises(path):
    with pytest.raises(Aside, match=f"lesson {int(path.name[:2])} itself"):
        lessons_in(read(file(path)))


@pytest.mark.parametrize(
    "remark",
    [
        code("# Exercise 3.2"),
        code('# Exercise 3.2\n# check("3.2", mine)'),
        code('check("3.2", mine)'),
        code(f"# Exercise 3.2\ndef {exercises(3)[1].answer}(): pass"),
        {"cell_type": "markdown", "source": '## Exercise 3.2\ncheck("3.2", f)', "metadata": {}},
    ],
)
def test_a_remark_on_another_lesson_is_not_that_lesson(remark, tmp_path):
    assert lessons_of([*handed_in(4)["cells"], remark], tmp_path) == [4]


def test_two_lessons_in_one_notebook_are_both_found(tmp_path):
    assert lessons_of(handed_in(4)["cells"] + handed_in(3)["cells"], tmp_path) == [3, 4]
