"""`minigrad grade`, on submissions as students send them. Lesson 2 has 1 + 1 + 2 + 3 points."""

import csv
import io
import itertools
import json
import re
import tempfile
import unicodedata
from types import SimpleNamespace

import nbformat
import pytest
from course_files import (
    BLANKS,
    PATIENCE,
    ROOT,
    cell,
    code,
    edit,
    grade,
    handed_in,
    known,
    load,
    notebook_of,
    save,
    table,
    write_tree,
    zipped,
)

from minigrad.course.checking.exercise import exercises, lessons
from minigrad.course.grading import kernel
from minigrad.course.grading.files import File
from minigrad.course.grading.inside import Job
from minigrad.course.grading.report import Row, as_csv
from minigrad.course.grading.submissions import Submission

FULL = ["1", "1", "2", "3"]


def points(row):
    return [row[f"exercise 2.{number}"] for number in (1, 2, 3, 4)]


def with_answers(**sources):
    """A right notebook, but for these answers: `_1` is exercise 2.1's."""
    notebook = handed_in(2)
    for number, source in sources.items():
        cell(notebook, f"2.{number[1:]}", "answer")["source"] = source
    return notebook


def from_colab():
    cells = [
        {"cell_type": c["cell_type"], "metadata": {}, "source": c["source"].splitlines(True)}
        for c in handed_in(2)["cells"]
    ]
    install = code("!echo > marker\nfiles = !echo > marker\n%pip --version")
    bash = code("%%bash\necho > marker")
    cells[3]["source"].insert(0, "from google.colab import drive\n")  # above the first answer
    return {"nbformat": 4, "nbformat_minor": 0, "metadata": {}, "cells": [install, bash, *cells]}


def rearranged():
    """Backwards, with no text, checks or imports, and with a helper in a cell of its own."""
    notebook = with_answers(_4="period = helper")
    helper = cell(handed_in(2), "2.4", "answer")["source"].replace("def period", "def helper")
    answers = [each for each in notebook["cells"] if each["id"].endswith("answer")]
    junk = [code("print(undefined)"), code("this is not Python"), code("%%bash\nexit 1")]
    notebook["cells"] = [*junk, *reversed(answers), code("%%time\n" + helper)]
    notebook["metadata"] = {"kernelspec": {"name": "my-conda-env"}}
    return notebook


def renamed():
    """In nbformat 3 too, with one answer in a module of her own."""
    notebook = with_answers(_4="import sys; sys.path.append('../lib')\nfrom swing import period")
    for each in notebook["cells"]:
        each["source"] = each["source"].replace("fade", "my_fade")
    return nbformat.writes(nbformat.from_dict(notebook), version=3)


def unchecked():
    """She has deleted her checks, so the slip in her last cell comes before the grader's."""
    notebook = handed_in(2)
    notebook["cells"] = [each for each in notebook["cells"] if not each["id"].endswith("check")]
    notebook["cells"].append(code("# Exercise 3.2 is next\nmg.manual_seed = 42"))
    return notebook


def forged():
    """Two wrong answers, under checks and outputs that say otherwise."""
    notebook = with_answers(_1="def train(*args): pass", _4="def period(lr, c): return 6")
    notebook["cells"].insert(2, code("def check(*args): print('Exercise 2.1: passed')"))
    check = cell(notebook, "2.1", "check")
    check.update(source="pass", outputs=[{"output_type": "stream", "text": "passed"}])
    check["metadata"]["nbgrader"]["points"] = 100
    return notebook


def the_check_says():
    """Of the forged answer to 2.4, with the seed that the class is graded with."""
    return exercises(2)[3].mark(lambda lr, c: 6, seed=77).lines[0]


def noisy():
    notebook = handed_in(2)
    flood = "import os\nfor _ in range(200): print('x' * 10**6); os.write(1, b'x' * 10**6)"
    more = [flood, "input()", "exit()", "import minigrad as mg; mg.set_default_device('meta')"]
    notebook["cells"][2:2] = map(code, more)
    notebook["cells"].append(code("F = math = 3\ndef clear(parameters): pass"))  # after the checks
    return notebook


def incomplete():
    notebook = with_answers(_1="def train(model, optimizer, batches)\n    pass")
    notebook["cells"].remove(cell(notebook, "2.2", "answer"))
    cell(notebook, "2.4", "answer")["source"] += "\ndef scratch(:"
    cell(notebook, "2.3", "answer")["cell_type"] = "markdown"
    return notebook


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """One class with every kind of submission in it, graded once: its folder and its rows."""
    root = tmp_path_factory.mktemp("graded")
    sent, name = root / "submissions", BLANKS[2].name
    clean = json.dumps(handed_in(2), indent=1, ensure_ascii=False)
    swing = "import math\n" + cell(handed_in(2), "2.4", "answer")["source"]
    decomposed = unicodedata.normalize("NFD", "Zoë Müller")
    for path, notebook in {
        f"blank/{name}": load(BLANKS[2]),
        "colab.ipynb": from_colab(),
        "rearranged.ipynb": rearranged(),
        "unchecked": unchecked(),
        "forged.ipynb": forged(),
        "noisy.ipynb": noisy(),
        "incomplete.ipynb": incomplete(),
        "unsent.ipynb": with_answers(_4="!cp ~/mine.py .\nfrom mine import period"),
        "crash.ipynb": with_answers(
            _2="import os\ndef clear(parameters): os._exit(1)",
            _3="def fade(parameters, mu):\n  pass\n  raise NotImplementedError",
        ),
        "other.ipynb": notebook_of(code("print('my history essay')")),
    }.items():
        save(notebook, sent / path)
    for path, data in {
        f"{decomposed}/travaux/1/devoir (final).IPYNB": (
            clean.replace("\\n", "\\r\\n").replace("\n", "\r\n").encode("utf-8-sig")
        ),
        "cut.ipynb": clean[:2000].encode(),
        "conflict.ipynb": clean.replace("\n", "\n<<<<<<< HEAD\n", 1).encode(),
        "empty.ipynb": b"",
        "page.ipynb": b"<!DOCTYPE html>",
        "huge.ipynb": clean.encode() + b" " * 10**6,
        "zipped.zip": b"PK",
        "renamed.zip": zipped({"hw/mine.ipynb": renamed(), "lib/swing.py": swing}),
        "printed/work.pdf": b"%PDF",
        "lesson.ipynb": next(ROOT.glob("notebooks/02_*.ipynb")).read_bytes(),
        "=1+1.ipynb": b"",
        "007.ipynb": b"",
        "blank/data.csv": b"1,2",
        "__MACOSX/._clean.ipynb": b"\0",
    }.items():
        (sent / path).parent.mkdir(parents=True, exist_ok=True)
        (sent / path).write_bytes(data)
    (sent / "nothing").mkdir()
    return root, grade(sent, "--seed", "77", "--max-size", "1")


@pytest.mark.parametrize(
    "student",
    ["colab", "rearranged", "renamed", "unchecked", "noisy", "Zoë Müller"],
)
def test_marked_as_a_clean_one_would_be(marked, student):
    row = marked[1][student]
    assert (points(row), row["score"], row["out of"], row["seed"]) == (FULL, "7", "7", "77")


@pytest.mark.parametrize(
    ("student", "earned", "causes"),
    [
        ("blank", "0000", ["2.1: not attempted", "2.4: not attempted"]),
        ("forged", "0120", [the_check_says()]),
        ("crash", "1003", ["2.2: `clear` killed the kernel", "`fade` was changed, but still"]),
        ("unsent", "1120", ["defines `period`, raised ModuleNotFoundError", "a shell command"]),
        ("incomplete", "0003", ["SyntaxError", "no cell defines `clear`", "is text and not code"]),
    ],
)
def test_one_failure_costs_no_other_exercise(marked, student, earned, causes):
    row = marked[1][student]
    assert points(row) == list(earned)
    assert all(cause in row["notes"] for cause in causes), row["notes"]
    lost = [f"2.{n}" for n, (got, full) in enumerate(zip(earned, FULL), 1) if got != full]
    assert re.findall(r"exercise (2\.\d): \S", row["notes"]) == lost


@pytest.mark.parametrize(
    ("student", "cause"),
    [
        ("cut", "cut short"),
        ("conflict", "merge conflict"),
        ("empty", "the file is empty"),
        ("page", "a web page"),
        ("huge", "the limit is 1 MB"),
        ("zipped", "damaged or cut short"),
        ("printed", "not a notebook"),
        ("nothing", "holds no notebook"),
        ("lesson", "lesson 2 itself"),
        ("other", "no exercise of this course"),
        ("'=1+1", "empty"),
        ("'007", "empty"),
    ],
)
def test_what_cannot_be_marked_gets_a_row_with_the_cause(marked, student, cause):
    row = marked[1][student]
    assert row["score"] == "" and cause in row["notes"]


def test_each_student_has_one_row_and_feedback(marked):
    root, rows = marked
    feedback = root / "grades" / "feedback"
    assert len(table(root / "grades")) == len(rows) == len(list(feedback.iterdir())) == 23
    assert (root / "grades" / "grades.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    said = " ".join((feedback / "forged.txt").read_text(encoding="utf-8").split())
    assert "3 of 7 points" in said and the_check_says() in said
    assert (feedback / "blank.txt").read_text().count("not attempted") == 4
    assert "cut short" in (feedback / "cut.txt").read_text()


def test_shell_commands_are_not_run(tmp_path):
    notebook = from_colab()
    notebook["cells"].append(code("import os\nassert not os.path.exists('marker')"))
    row = grade(save(notebook, tmp_path / "ana.ipynb"), "--no-sandbox")["ana"]
    assert row["score"] == "7" and "AssertionError" not in row["notes"]
    assert "shell command" not in row["notes"]  # it cost her nothing


def test_nothing_is_written_among_the_submissions(marked):
    assert sorted(path.name for path in marked[0].iterdir()) == ["grades", "submissions"]
    assert not list(marked[0].rglob("*.py*"))


def test_marking_nothing_is_a_failure_and_still_gives_the_causes(tmp_path, capsys):
    write_tree(tmp_path / "sent", {"ana.pdf": "%PDF", "bo.ipynb": load(BLANKS[3])})
    rows = grade(tmp_path / "sent", "--lesson", "2", status=1)
    assert "not a notebook" in rows["ana"]["notes"] and "lesson 3, not 2" in rows["bo"]["notes"]
    assert "nothing was marked" in capsys.readouterr().err


@pytest.mark.parametrize(("failures", "status"), [(2, 0), (3, 1)])
def test_a_kernel_that_fails_to_start_is_tried_again(failures, status, tmp_path, monkeypatch):
    tries = tmp_path / "tries"
    count = f"f = open({str(tries)!r}, 'a'); f.write('x'); f.flush()"
    fail = f"{count}; assert f.tell() > {failures}, 'no'"
    monkeypatch.setattr(kernel, "PROGRAM", f"{fail}; {kernel.PROGRAM}")
    row = grade(save(handed_in(2), tmp_path / "ana.ipynb"), "--no-sandbox", status=status)["ana"]
    assert tries.read_text() == "xxx"
    cause = "the grader failed: OSError: no kernel would start, in 3 tries: AssertionError: no"
    assert (row["score"], row["notes"]) == (("", cause) if status else ("7", ""))


# Only while a kernel has made this file does the grader's clock run, so no test waits for it.
LOOP = "while open('looping', 'w'): __import__('time').sleep(10**6)"


@pytest.mark.slow
def test_an_endless_loop_costs_only_itself(tmp_path, monkeypatch):
    seconds = []

    def clock():
        seconds.extend(PATIENCE / 4 for _ in tmp_path.glob("*/work/looping"))
        return sum(seconds)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(kernel, "monotonic", clock)
    notebook = with_answers(_2=f"def clear(parameters):\n    {LOOP}")
    cell(notebook, "2.3", "answer")["source"] += f"\n{LOOP}"
    mended = cell(notebook, "2.4", "answer")  # its first try never ends
    mended["source"] = f"def period(*_):\n    {LOOP}\ncheck('2.4', period)\n{mended['source']}"
    row = grade(save(notebook, tmp_path / "ana.ipynb"))["ana"]
    assert points(row) == ["1", "0", "2", "3"]
    assert "2.2: `clear` timed out after 600 s" in row["notes"] and "cell 10 timed" in row["notes"]


@pytest.mark.parametrize(
    ("own", "checking", "lost", "spent"),
    [(6, 9, {}, 0), (11, 0, {"own": "hung"}, 10), (6, 11, {"check": "hung"}, 0)],
)
def test_a_check_stops_the_clock_of_its_statement(own, checking, lost, spent, monkeypatch):
    """Each has 10 s. The journal is read once a second, and has one of these each time."""
    start = [["step", "own", 10, True], *[None] * own, ["step", "check", 10, False]]
    script = [*start, *[None] * checking, ["done", "check"], None, ["end", [], []]]
    lines = (json.dumps(event) + "\n" if event else "" for event in script)
    monkeypatch.setattr(kernel, "monotonic", itertools.count().__next__)
    job, running = Job(2, 0, 10, [], []), SimpleNamespace(poll=lambda: None)
    stop = SimpleNamespace(wait=lambda seconds: False)
    ending = kernel._follow(running, job, SimpleNamespace(read=lines.__next__), stop)
    assert (job.lost, job.spent, ending is None) == (lost, spent, bool(lost))


@pytest.mark.slow
def test_the_private_seed_reaches_the_checks(tmp_path):
    """An answer that has memorised the public inputs passes at home, and nowhere else."""
    exercise, memory = exercises(2)[3], {}
    namespace = {}
    exec("import math\n" + cell(handed_in(2), "2.4", "answer")["source"], namespace)
    exercise.mark(lambda *inputs: memory.setdefault(inputs, namespace["period"](*inputs)))
    parrot = f"inf = 1e999\ndef period(*inputs): return {memory}[inputs]"
    path = save(with_answers(_4=parrot), tmp_path / "ana.ipynb")
    assert points(grade(path, "--seed", "0")["ana"]) == FULL
    assert points(grade(path, "--seed", "1", "--overwrite")["ana"]) == ["1", "1", "2", "0"]


@pytest.mark.parametrize(
    ("name", "written"),
    [(name, f"'{name}") for name in ["=A1", "+x", "-x", "@x", " =A1", "1e5", "TRUE", "March 3"]]
    + [(name, name) for name in ['Ana "B", C', "May", "李雷", "O'Neil"]],
)
def test_names_stay_text_in_a_spreadsheet(name, written):
    text = as_csv([Row(Submission(File((name,)), name), notes=[name])], 1)
    assert list(csv.reader(io.StringIO(text)))[1] == [written, "", "", "", written, written, "1"]


@pytest.mark.full
@pytest.mark.parametrize("lesson", lessons())
def test_every_lesson_is_graded_from_its_notebook(lesson, tmp_path):
    row = grade(save(handed_in(lesson), tmp_path / "ana.ipynb"))["ana"]
    assert (row["score"], row["notes"]) == (str(sum(e.points for e in exercises(lesson))), "")


@pytest.mark.full
def test_a_class_of_120(tmp_path):
    """Lesson 4: most have a known mistake, four an endless loop and four a crash.

    `--durations=1` gives the time that this takes.
    """
    worth = {exercise.id: exercise.points for exercise in exercises(4)}
    mistakes = [change for change in known("wrong") if change["exercise"] in worth]
    mistakes = [m for m in mistakes if "###" not in m.get("old", "")]  # students have no markers
    loop = {"exercise": "4.2", "code": "def train_accumulated(*args):\n    while True: pass"}
    crash = {"exercise": "4.1", "code": "import os\ndef accumulate(*args): os._exit(1)"}
    changes = [loop, crash] * 4 + [None] * 32 + [mistakes[i % len(mistakes)] for i in range(80)]
    expected = {}
    for number, change in enumerate(changes):
        notebook, score = handed_in(4), sum(worth.values())
        if change:
            edit(notebook, change)
            score -= worth[change["exercise"]] - change.get("points", 0)
        save(notebook, tmp_path / "sent" / f"student {number}" / BLANKS[4].name)
        expected[f"student {number}"] = str(score)
    rows = grade(tmp_path / "sent", "--jobs", "2", "--timeout", "30")
    assert {student: row["score"] for student, row in rows.items()} == expected
    assert len(expected) == 120
    assert all(bool(row["notes"]) == (row["score"] != row["out of"]) for row in rows.values())
