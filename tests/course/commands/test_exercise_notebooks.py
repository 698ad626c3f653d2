"""The blanks follow from the solutions, hold no answer, and behave under nbval and nbgrader."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import nbformat
import pytest
from course_files import BLANKS, PATIENCE, ROOT, SOLUTIONS, cell, label, load
from nbgrader.api import Gradebook

from minigrad.course.checking.exercise import PROJECT, exercises, title
from minigrad.course.commands import blanks
from minigrad.course.commands.handout import handout

every_lesson = pytest.mark.parametrize("lesson", SOLUTIONS, ids=label)
REGENERATE = "run `python -m minigrad.course.commands.blanks`"


def run(*command, cwd):
    environment = {**os.environ, "MINIGRAD_DEVICE": "cpu", "OPENBLAS_NUM_THREADS": "1"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    scripts = sysconfig.get_path("scripts")  # nbgrader looks for `alembic` on the PATH
    environment["PATH"] = os.pathsep.join([scripts, os.environ["PATH"]])
    environment.pop("MPLBACKEND", None)  # a kernel shows no figure under Agg
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def out_of(exercise):
    return f"{exercise.points} point{'s' * (exercise.points > 1)}"


def printed(cell):
    return "".join("".join(output.get("text", "")) for output in cell["outputs"])


@every_lesson
def test_blank_has_not_drifted(lesson):
    solution = nbformat.read(SOLUTIONS[lesson], as_version=4)
    assert blanks.labelled(solution) == solution, REGENERATE
    assert blanks.blank(solution) == nbformat.read(BLANKS[lesson], as_version=4), REGENERATE


@every_lesson
def test_no_answer_is_left_in_the_blank(lesson):
    solution, blank = load(SOLUTIONS[lesson]), load(BLANKS[lesson])
    assert not any(each.get("outputs") for each in blank["cells"])
    assert "SOLUTION" not in json.dumps(blank)
    for exercise in exercises(lesson):
        source = cell(solution, exercise.id, "answer")["source"]
        left = cell(blank, exercise.id, "answer")["source"]
        hidden = re.findall(r"BEGIN SOLUTION\n(.*?)\n *### END", source, re.DOTALL)
        assert hidden
        assert left.count("raise NotImplementedError()") == len(hidden)
        everything = "".join(each["source"] for each in blank["cells"])
        for text in [*hidden, *exercise.hints]:
            assert "".join(text.split()) not in "".join(everything.split())


@every_lesson
def test_statements_agree_with_the_checks(lesson):
    solution = load(SOLUTIONS[lesson])
    texts = [each["source"] for each in solution["cells"] if each["cell_type"] == "markdown"]
    statements = [text for text in texts if text.startswith("## Exercise")]
    assert len(statements) == len(exercises(lesson)) >= 3
    for text, exercise in zip(statements, exercises(lesson)):
        assert text.startswith(f"## Exercise {exercise.id}: {exercise.title}\n")
        assert re.search(rf"\b{out_of(exercise)}\.\*$", text)
        check = cell(solution, exercise.id, "check")
        assert check["source"] == f'check("{exercise.id}", {exercise.answer})'
        assert printed(check).startswith(f"Exercise {exercise.id}: passed")


@every_lesson
def test_it_ends_with_the_points_and_links_back_and_onward(lesson):
    *_, points, links = load(SOLUTIONS[lesson])["cells"]
    total = sum(exercise.points for exercise in exercises(lesson))
    assert points["source"] == "progress()"
    assert printed(points).endswith(f"{title(lesson)}: {total} of {total} points.\n")
    targets = re.findall(r"\]\(\.\./(.*?)\)", links["source"])
    linked = [5] if lesson == PROJECT else [n for n in (lesson, lesson + 1) if n != PROJECT]
    assert targets == [BLANKS[n].name for n in linked]
    assert set(targets) <= set(handout())


@every_lesson
def test_code_fits_the_page(lesson):
    for each in load(SOLUTIONS[lesson])["cells"]:
        blocks = re.findall(r"```python\n(.*?)```", each["source"], re.DOTALL)
        for block in [each["source"]] if each["cell_type"] == "code" else blocks:
            assert max(map(len, block.splitlines())) <= 88, each["id"]


def test_a_stray_marker_is_refused():
    leaky = nbformat.v4.new_code_cell("def f():\n    ### BEGIN SOLUTION\n    return 42")
    with pytest.raises(ValueError, match="stray marker"):
        blanks.blank(nbformat.v4.new_notebook(cells=[leaky]))


# Each of these starts several kernels, so `make test` takes two lessons and `test-slow` the rest.
two_lessons_first = pytest.mark.parametrize(
    "lesson",
    [pytest.param(n, marks=() if n in (1, 4) else pytest.mark.slow) for n in SOLUTIONS],
    ids=label,
)


@two_lessons_first
def test_the_solution_still_prints_what_is_stored(lesson, tmp_path):
    """`run` loads no plugin of ours, so nbval compares the outputs, which the site shows."""
    assert all(c.get("execution_count", 1) for c in load(SOLUTIONS[lesson])["cells"]), REGENERATE
    shutil.copy(SOLUTIONS[lesson], tmp_path)
    nbval = ["--nbval", "--nbval-current-env", f"--nbval-kernel-startup-timeout={PATIENCE}"]
    run("pytest", "-q", "-p", "nbval.plugin", *nbval, ".", cwd=tmp_path)


@pytest.fixture(scope="module")
def nbgrader_course(request, tmp_path_factory):
    """The selected lessons as one nbgrader assignment, handed in blank and solved, and graded."""
    root = tmp_path_factory.mktemp("nbgrader")
    users = [item for item in request.session.items if request.fixturename in item.fixturenames]
    for folder, notebooks in [
        ("source/ps", SOLUTIONS),
        ("submitted/solved/ps", SOLUTIONS),
        ("submitted/blank/ps", BLANKS),
    ]:
        (root / folder).mkdir(parents=True)
        for item in users:
            shutil.copy(notebooks[item.callspec.params["lesson"]], root / folder)
    run("nbgrader", "generate_assignment", "ps", cwd=root)
    limits = [f"--Execute.{n}={PATIENCE}" for n in ("timeout", "startup_timeout", "iopub_timeout")]
    run("nbgrader", "autograde", "ps", *limits, cwd=root)
    return root


@two_lessons_first
def test_nbgrader_gives_the_blank_zero_and_the_solution_full_marks(lesson, nbgrader_course):
    name, points = BLANKS[lesson].stem, sum(each.points for each in exercises(lesson))
    with Gradebook(f"sqlite:///{nbgrader_course / 'gradebook.db'}") as book:
        marks = [book.find_submission_notebook(name, "ps", who) for who in ("blank", "solved")]
        assert [(mark.score, mark.max_score) for mark in marks] == [(0, points), (points, points)]
    released = load(nbgrader_course / "release" / "ps" / BLANKS[lesson].name)["cells"]
    assert [c["source"] for c in released] == [c["source"] for c in load(BLANKS[lesson])["cells"]]
    graded = load(nbgrader_course / "autograded" / "blank" / "ps" / BLANKS[lesson].name)
    for exercise in exercises(lesson):
        (error,) = cell(graded, exercise.id, "check")["outputs"]
        assert (error["ename"], "not attempted" in error["evalue"]) == ("CheckFailed", True)


def test_the_instructors_guide_has_the_right_points():
    guide = (ROOT / "book" / "instructors.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+) \| (\d+) \|", guide, re.MULTILINE)
    assert len(rows) >= 9
    for lesson, points in rows:
        assert int(points) == sum(exercise.points for exercise in exercises(int(lesson)))
