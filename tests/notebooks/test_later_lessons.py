"""Lessons 8 to 15 are safe to explore: to rerun a cell, to try odd values, and to time."""

import ast
import json
import symtable
from collections import Counter
from pathlib import Path

import pytest

from minigrad import models
from minigrad.course import dates
from minigrad.course.recipes import Job, Recipe

FOLDER = Path(__file__).parents[2] / "notebooks"
LESSONS = range(8, 16)


def code_cells(lesson):
    """Each one's source and tags."""
    (path,) = FOLDER.glob(f"{lesson:02}_*.ipynb")
    cells = [c for c in json.loads(path.read_bytes())["cells"] if c["cell_type"] == "code"]
    return [("".join(c["source"]), c["metadata"].get("tags", [])) for c in cells]


def globals_read(table):
    own = {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return own.union(*map(globals_read, table.get_children()))


def ambiguous_names(sources):
    """Names that several cells set, and that a cell or a function reads from another cell."""
    tables = [symtable.symtable(source, "cell", "exec") for source in sources]
    sets = [
        {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
        for table in tables
    ]
    repeated = {name for name, count in Counter(n for s in sets for n in s).items() if count > 1}
    borrowed = set()
    for table, own in zip(tables, sets):
        borrowed |= globals_read(table) - own
        for child in table.get_children():
            if child.get_name() in own:  # a function or a class, which a later cell may call
                borrowed |= globals_read(child)
    return repeated & borrowed


@pytest.mark.parametrize("lesson", LESSONS)
def test_no_name_means_something_else_when_a_cell_is_run_again(lesson):
    assert ambiguous_names([source for source, _ in code_cells(lesson)]) == set()


def test_such_a_name_is_found():
    assert ambiguous_names(["a = 1", "print(a)", "for a in [2]: pass"]) == {"a"}
    assert ambiguous_names(["a = 1\ndef f(): return a", "a = 2"]) == {"a"}
    assert ambiguous_names(["a = 1\nprint(a)", "a = 2\nprint(a)"]) == set()


@pytest.mark.parametrize("lesson", LESSONS)
def test_it_has_a_cell_to_try_and_nbval_compares_no_timing(lesson):
    cells = code_cells(lesson)
    tries = [source for source, tags in cells if "try" in tags]
    assert tries and not any("assert " in source for source in tries)
    assert all("nbval-ignore-output" in tags for source, tags in cells if "card.seconds" in source)


@pytest.mark.parametrize(
    ("lesson", "settings"),
    [
        (8, ["100, 0", "0, 5", "1e4, 5", "100, 2.5", "10**9, 1"]),
        (10, ["[]", "[64, 0]", "[64, -1]", "[6.4]"]),
        (11, ["-1, 2", "18, 65536", "1.5, 2"]),
        (12, ["0", "-8", "2.5"]),
        (14, ["0, 2048", "4, 0", "0.5, 16384", "1, 10**6"]),
        (15, ["0, 4", "-0.1, 4", "0.001, 0", "1e9, 4"]),
    ],
)
def test_odd_values_get_a_plain_message(lesson, settings, capsys):
    (source,) = [source for source, tags in code_cells(lesson) if "try" in tags]
    for values in settings:
        cell = ast.parse(source)
        cell.body[0].value = ast.parse(values, mode="eval").body
        exec(compile(cell, "cell", "exec"), {})  # it can use none of the lesson's names
        assert capsys.readouterr().out.endswith(".\n")


@pytest.mark.parametrize(
    ("lesson", "usual", "odd", "message"),
    [
        (9, "return -graph.steps[drop.value].nbytes", "pass", "must be a number"),
        (13, '"2012-09-30"', '"30/09/2012"', "No date has '/'"),
        (13, "k=16", "k=0", "use 1 or more"),
        (13, "k=16", "k=33", "cannot be cut in 33"),
        (13, "plan_budget=None", "plan_budget=1.8", '"1.8 MiB"'),
    ],
)
def test_so_do_odd_prices_dates_and_recipes(lesson, usual, odd, message, capsys):
    (source,) = [source for source, tags in code_cells(lesson) if "try" in tags and usual in source]
    job = Job(lambda: models.gpt(10, context=4, layers=1, width=8, heads=2), batch=32, tokens=4)
    names = {"job": job, "Recipe": Recipe, "dates": dates, "trained": None}
    exec(source.replace(usual, odd), names | {"resnet": None, "drops": [None]})
    assert message in capsys.readouterr().out
