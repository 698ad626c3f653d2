"""`progress()` gives the points of the answers as they are now, and runs none without need."""

import pytest
from course_files import SOLUTIONS, cell, load

from minigrad.course.checking import history
from minigrad.course.checking.exercise import Exercise, exercises

RIGHT = """
def clear(parameters):
    for p in parameters:
        p.grad = nothing()
def nothing():
    return None
"""


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a cell of a new notebook, and return what it prints, with single spaces."""
    monkeypatch.setattr(history, "_checked", {})
    names = {"__name__": "__main__"}

    def run(source):
        exec(source, names)
        return " ".join(capsys.readouterr().out.split())

    run(load(SOLUTIONS[2])["cells"][1]["source"])
    return run


def test_before_any_answer_has_been_run_it_says_so(run):
    assert "No answer has been run" in run("progress()")


@pytest.mark.parametrize("lesson", [n for n in SOLUTIONS if n < 6])
def test_after_a_restart_it_gives_the_total_with_no_check_run(run, lesson):
    for each in load(SOLUTIONS[lesson])["cells"]:
        if each["cell_type"] == "code" and not each["id"].endswith("-check"):
            said = run(each["source"])
    total = sum(exercise.points for exercise in exercises(lesson))
    assert said.endswith(f"Lesson {lesson}: {total} of {total} points.")
    assert said.count("Lesson") == 1


def test_it_lists_each_exercise_and_the_total(run):
    run(RIGHT + "check('2.2', clear)\ndef fade(parameters, mu): pass")
    run(cell(load(SOLUTIONS[2]), "2.4", "answer")["source"])  # written, but never checked
    assert run("progress()") == (
        "2.1 The loop 0 of 1 not attempted "
        "2.2 A layer that is not always used 1 of 1 passed "
        "2.3 Momentum with no extra memory 0 of 2 not yet "
        "2.4 How long is a swing? 3 of 3 passed "
        "Lesson 2: 4 of 7 points."
    )


@pytest.mark.parametrize(
    "change", ["def clear(parameters): pass", "def nothing(): return mg.zeros(1)", "del clear"]
)
def test_a_change_since_the_check_is_seen(run, change):
    run(RIGHT + "check('2.2', clear)")
    assert "1 of 7" in run("progress()")
    assert "0 of 7" in run(change + "\nprogress()")
    assert "1 of 7" in run(RIGHT + "progress()")


@pytest.mark.parametrize("answer", ["mine", "lambda parameters: mine(parameters)"])
def test_an_answer_may_have_another_name(run, answer):
    run(RIGHT.replace("clear", "mine") + f"check('2.2', {answer})")
    assert "1 of 7" in run("progress()")
    assert "0 of 7" in run("def mine(parameters): pass\nprogress()")


def test_an_unchanged_answer_is_not_run_again(run, monkeypatch):
    run(RIGHT + "check('2.2', clear)")
    monkeypatch.setattr(Exercise, "mark", None)
    assert "1 of 7" in run("scratch = 1\nprogress()")
