"""Every exercise, against its solution, its blank, a constant and each known wrong answer."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from course_files import BLANKS, SOLUTIONS, answer, known, label

from minigrad.course.checking.exercise import exercises, find, lessons

EXERCISES = [exercise for lesson in lessons() for exercise in exercises(lesson)]
PLAIN_RESULTS = "1.1 2.4 3.1 3.3 3.4 5.1 5.3 8.1 9.1 9.2 10.2 11.1 11.2 11.3 13.1 13.2 13.4 14.1"
every_exercise = pytest.mark.parametrize("exercise", EXERCISES, ids=lambda e: label(e.id))


def every(kind):
    """The known answers. `make test` takes each exercise's first six, and `test-slow` the rest."""
    seen, changes = Counter(), []
    for change in known(kind):
        seen[change["exercise"]] += 1
        marks = pytest.mark.slow if seen[change["exercise"]] > 6 else ()
        changes.append(pytest.param(change, id=label(change["exercise"]), marks=marks))
    return pytest.mark.parametrize("change", changes)


def test_checks_solutions_and_blanks_cover_the_same_lessons():
    assert lessons() == list(SOLUTIONS) == list(BLANKS)


@every_exercise
def test_solution_passes_on_another_seed(exercise):
    mark = exercise.mark(answer(exercise), seed=2718)
    assert (mark.status, mark.points) == ("passed", exercise.points), mark.lines
    assert all(line.endswith(": right.") for line in mark.lines)


@every_exercise
def test_blank_is_not_attempted(exercise):
    mark = exercise.mark(answer(exercise, BLANKS))
    assert (mark.status, mark.points) == ("not attempted", 0), mark.lines


@every_exercise
@pytest.mark.parametrize("constant", [None, 1])
def test_constant_earns_nothing(exercise, constant):
    mark = exercise.mark(lambda *args, **kwargs: constant)
    assert (mark.status, mark.points) == ("not yet", 0), mark.lines


@every_exercise
@pytest.mark.slow
def test_the_checkers_own_exception_is_never_shown(exercise):
    for nonsense in ["text", [None], {}]:
        mark = exercise.mark(lambda *args, result=nonsense: result)
        assert mark.points == 0 and "Error" not in " ".join(mark.lines), mark.lines


@every("wrong")
def test_wrong_answer_is_told_its_mistake(change):
    exercise = find(change["exercise"])
    mark = exercise.mark(answer(exercise, change=change))
    assert change["says"] in " ".join(mark.lines)
    assert mark.points == change.get("points", 0) < exercise.points


@every("right")
def test_other_right_answer_passes(change):
    exercise = find(change["exercise"])
    mark = exercise.mark(answer(exercise, change=change))
    assert mark.status == "passed", mark.lines


def in_other_forms(value):
    """The same result as students also return it: in another sequence, or as another number."""
    if isinstance(value, list | tuple):
        return [list(value), tuple(value), np.array(value)]
    return 3 * [None] if value is None else [float(value), np.float64(value), np.array(value)]


@pytest.mark.parametrize("form", range(3))
@pytest.mark.parametrize("id", PLAIN_RESULTS.split(), ids=label)
def test_a_right_result_passes_in_another_form(id, form):
    solution = answer(find(id))
    mark = find(id).mark(lambda *arguments: in_other_forms(solution(*arguments))[form])
    assert mark.status == "passed", mark.lines


def untold(*lessons, setup="pass"):
    """What `diagnoses.py` finds. It runs apart, since it imports the checks in its own way."""
    script = f"import diagnoses, course_files; {setup}; exit(diagnoses.main({lessons}))"
    here = Path(__file__).parent
    script = f"import sys; sys.path += {[str(here), str(here.parent)]}; {script}"
    run = subprocess.run([sys.executable, "-X", "utf8", "-c", script], capture_output=True)
    assert run.returncode == bool(run.stderr), run.stderr
    return run.stderr.decode()


@pytest.mark.slow
def test_every_diagnosis_is_told_to_a_known_wrong_answer():
    assert not (found := untold()), found


@pytest.mark.slow
def test_a_diagnosis_that_loses_its_wrong_answer_is_found():
    others = "[a for a in course_files.known('wrong') if a['says'] != 'never used again']"
    setup = f"others = {others}; course_files.known = lambda kind: others"
    (found,) = untold("10", setup=setup).splitlines()
    assert "no known answer is told: A slot is never used again" in found


@every_exercise
def test_has_hints_and_known_wrong_answers(exercise):
    messages = [a["says"] for a in known("wrong") if a["exercise"] == exercise.id]
    assert len(exercise.hints) >= 2
    assert messages
    assert not exercise.forbid or any("the library's own version" in m for m in messages)


@pytest.mark.full
@every_exercise
def test_a_private_seed_changes_no_score(exercise):
    for change in [{}, *known("right"), *known("wrong")]:
        if change.get("exercise", exercise.id) == exercise.id:
            points = change.get("points", 0) if "says" in change else exercise.points
            function = answer(exercise, change=change)
            for seed in range(1, 6 if change else 21):
                mark = exercise.mark(function, seed)
                assert mark.points == points, (seed, change, mark.lines)


@pytest.mark.parametrize(
    ("id", "arguments", "result"),
    [
        ("2.4", (1, 1), 6),
        ("3.3", (2, 64, [32, "relu", 10]), 336),
        ("8.1", (1000, 3), 17),
        ("9.1", ("small", 1), 100),
        ("9.1", ("small", 2), 120),
        ("9.2", ("small", [0, 1, 2, 3, 4]), [100, 120, 123, 120, 100]),
        ("9.2", ("small", [0, 1, 2, 3, 0, 4]), [100, 120, 123, 20, 100, 100]),
    ],
)
def test_the_examples_in_the_statements(id, arguments, result):
    solution = answer(find(id))
    arguments = [solution.__globals__[a] if a == "small" else a for a in arguments]
    assert solution(*arguments) == pytest.approx(result)
