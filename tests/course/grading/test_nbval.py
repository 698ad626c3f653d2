"""Plain `pytest --nbval`, in a student's folder, fails the checks that fail and no others."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from course_files import BLANKS, PATIENCE, ROOT, cell, code, handed_in, label, load, save

from minigrad.course.checking.exercise import exercises, find
from minigrad.course.commands.lab import lay_out
from minigrad.course.feedback import verdict

WRONG = "def accumulate(model, micro_batches):\n    pass"


def failures(folder, *arguments):
    """By notebook, what each cell that failed said."""
    patient = f"--nbval-kernel-startup-timeout={PATIENCE}"
    command = [sys.executable, "-m", "pytest", *arguments, patient, "--junitxml=report.xml"]
    environment = {**os.environ, "MINIGRAD_DEVICE": "cpu"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    said = {}
    for test in ElementTree.parse(folder / "report.xml").iter("testcase"):
        name = test.get("classname").removesuffix(".ipynb").rpartition(".")[2]
        said.setdefault(name, []).extend(fault.text for fault in test)
    assert done.returncode == any(said.values()), done.stdout
    return said


def as_saved(notebook, says, count=1):
    """With outputs that are stale, and the name of a kernel that only its writer has."""
    notebook["metadata"]["kernelspec"]["name"] = "my-conda-env"
    for each in notebook["cells"]:
        if each["cell_type"] == "code":
            stale = {"output_type": "stream", "name": "stdout", "text": says}
            each.update(execution_count=count, outputs=[stale])
    return notebook


def one_wrong():
    notebook = handed_in(4)
    cell(notebook, "4.1", "answer")["source"] = WRONG
    return notebook


def message():
    exec(WRONG, names := {"__name__": "__main__"})
    return verdict(find("4.1"), find("4.1").mark(names["accumulate"])).partition("- in your")[0]


def test_a_blank_and_a_wrong_answer_fail_with_the_check_s_own_message(tmp_path):
    lay_out(tmp_path)
    save(as_saved(one_wrong(), "Exercise 4.1: passed"), tmp_path / "wrong.ipynb")
    said = failures(tmp_path, "--nbval", f"exercises/{BLANKS[4].name}", "wrong.ipynb")
    assert len(said[BLANKS[4].stem]) == 3 and len(said["wrong"]) == 1
    assert message() in said["wrong"][0] and "feedback.py" not in said["wrong"][0]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--nbval", "--nbval-lax"])
def test_neither_what_was_saved_nor_a_deleted_check_changes_the_verdict(option, tmp_path):
    unchecked = one_wrong()
    unchecked["cells"] = [each for each in unchecked["cells"] if not each["id"].endswith("check")]
    save(unchecked, tmp_path / "unchecked.ipynb")
    save(as_saved(handed_in(4), "Exercise 4.1: not yet"), tmp_path / "stale.ipynb")
    save(as_saved(handed_in(4), "Exercise 4.1: not yet", None), tmp_path / "uncounted.ipynb")
    said = failures(tmp_path, option)
    (only,) = said.pop("unchecked")
    assert message() in only and said == {"stale": [], "uncounted": []}


@pytest.mark.slow
@pytest.mark.parametrize("lesson", BLANKS, ids=label)
def test_every_check_of_a_blank_fails_and_nothing_else_does(lesson, tmp_path):
    save(load(BLANKS[lesson]), tmp_path / "blank.ipynb")
    said = failures(tmp_path, "--nbval")["blank"]
    assert len(said) == len(exercises(lesson))
    for text, exercise in zip(said, exercises(lesson)):
        assert f"Exercise {exercise.id}: not attempted, 0 of" in text


def of_cells(sources):
    cells = [code(source) | {"id": str(n)} for n, source in enumerate(sources)]
    return as_saved(load(BLANKS[4]) | {"cells": cells}, "stale")


@pytest.mark.slow
@pytest.mark.parametrize("release", ["c9270ce", "ad95998"])
def test_a_notebook_that_was_handed_out_earlier_gets_the_same_verdict(release, tmp_path):
    answers = ROOT / "tests" / "compatibility" / release / "answers.json"
    cells = json.loads(answers.read_text(encoding="utf-8"))["04_accumulation"]
    save(of_cells((cells | {"ex4_1-answer": WRONG}).values()), tmp_path / "old.ipynb")
    (only,) = failures(tmp_path, "--nbval")["old"]
    assert message() in only


@pytest.mark.slow
def test_the_outputs_of_any_other_notebook_are_still_compared(tmp_path):
    lesson = of_cells(["import minigrad\ndef accumulate(): pass\nprint('fresh')"])
    another_course = of_cells(["def accumulate(): pass\nprint('fresh')"])
    another_course["cells"].append(load(BLANKS[4])["cells"][2])  # "## Exercise 4.1"
    save(lesson, tmp_path / "lesson.ipynb")
    save(another_course, tmp_path / "other.ipynb")
    said = failures(tmp_path, "--nbval", "--nbval-current-env")
    assert ["outputs differ" in text for (text,) in said.values()] == [True, True]
