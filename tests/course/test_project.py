"""The project's steps stand alone, and the engine that they make gives the course's results."""

import numpy as np
import pytest
from course_files import BLANKS, SOLUTIONS, cell, edit, known, load

from minigrad.course.checking import history
from minigrad.course.checking.exercise import PROJECT, exercises

STEPS = exercises(PROJECT)


@pytest.fixture(autouse=True)
def nothing_checked(monkeypatch):
    monkeypatch.setattr(history, "_checked", {})


def run(notebook):
    """Run all but the checks. Return the variables, and the curves that were drawn."""
    names, drawn = {"__name__": "__main__"}, []
    for each in notebook["cells"]:
        if each["cell_type"] == "code" and not each["id"].endswith("-check"):
            exec(each["source"], names)
            names["draw"] = lambda curves, **settings: drawn.append(curves)
    return names, drawn


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.id)
def test_a_step_passes_while_the_others_are_blank(step, capsys):
    notebook, solved = load(BLANKS[PROJECT]), cell(load(SOLUTIONS[PROJECT]), step.id, "answer")
    edit(notebook, {"exercise": step.id, "code": solved["source"]})
    names, drawn = run(notebook)
    others = ", ".join(other.id for other in STEPS if other is not step)
    assert capsys.readouterr().out.count(f"This cell runs when these pass: {others}.") == 4
    assert not drawn

    del names["meter"]  # as after a syntax error in its cell
    before = dict(names)
    assert step.mark(names[step.answer]).status == "passed"
    assert names == before


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.parametrize("in_other_styles", [False, True])
def test_an_engine_that_passes_gives_the_results(in_other_styles, capsys):
    notebook = load(SOLUTIONS[PROJECT])
    for change in known("right") * in_other_styles:
        if change["exercise"].startswith(f"{PROJECT}."):
            edit(notebook, change)
    _, (tapes, losses, sizes, rises) = run(notebook)
    printed = capsys.readouterr().out
    assert printed.count("MemoryError") == 3 and "accuracy 100%" in printed
    assert printed.count(": True") == 2
    assert max(tapes["both"].values()) < 512 < max(tapes["plain"].values()) / 3
    assert losses["never cleared"][10] < losses["cleared"][10]
    assert losses["cleared"][-1] < 0.1 and losses["never cleared"][-1] > 10
    assert list(sizes["not scaled"].values()) == pytest.approx(list(sizes["not scaled"]), rel=0.1)
    slopes = [np.log(curve[64] / curve[16]) / np.log(4) for curve in rises.values()]
    assert slopes == pytest.approx([1, 0.5], abs=0.06)
