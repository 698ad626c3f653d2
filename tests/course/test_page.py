"""The Python behind the site's buttons. tests/site runs it in a browser."""

import json
import re
import subprocess
import sys

import pytest
from course_files import BLANKS, ROOT, cell, grade, handed_in, load, save
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg
from minigrad import course
from minigrad.course.checking.exercise import find
from minigrad.course.page.buttons import respond
from minigrad.course.page.screen import HEAD, MOST_FIGURES, TAIL, Screen

TAPE = "import minigrad as mg\nwith mg.MemoryTape() as tape:\n    mg.ones(256).exp()\n"
PLAYGROUND = (ROOT / "book/playground.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r":name: .*?\n\n(.*?)```", PLAYGROUND, re.S)


def ask(request):
    """The messages that a request sends, by kind. Their text is joined."""
    messages = []
    with pytest.MonkeyPatch.context() as patch, mg.device("cpu"):  # the page has a new Python
        streams = [(vars(sys), name) for name in ("stdin", "stdout", "stderr", "displayhook")]
        modules = [(sys.modules, "__main__"), (sys.modules, "minigrad.viz"), (vars(mg), "viz")]
        for names, name in streams + modules + [(vars(course), f) for f in ("check", "progress")]:
            patch.setitem(names, name, names.get(name))
        respond(json.dumps(request), lambda message: messages.append(json.loads(message)))
    words = ("text", "error", "note")
    found = {kind: "".join(m["text"] for m in messages if m["kind"] == kind) for kind in words}
    found["marks"] = {m["id"]: m for m in messages if m["kind"] == "mark"}
    return found | {"figures": [m for m in messages if m["kind"] == "tapes"]}


def play(code):
    return ask({"code": code})


def marking(notebook, *ids):
    cells = {c["id"]: c["source"] for c in notebook["cells"] if c["cell_type"] == "code"}
    return {"exercises": ids, "cells": cells}


def check(notebook, id):
    return ask(marking(notebook, id))["marks"][id]


def test_a_check_gives_its_mark_and_its_tapes():
    mark = check(handed_in(5), "5.2")
    assert (mark["status"], mark["points"]) == ("passed", find("5.2").points)
    assert [tape["name"] for tape in mark["tapes"]] == ["yours", "target"]
    assert check(load(BLANKS[5]), "5.2")["status"] == "not attempted"


def test_a_check_quotes_the_students_own_line():
    notebook = load(BLANKS[1])
    cell(notebook, "1.1", "answer")["source"] = "def gradients_by_hand(a, b):\n    return a / 0"
    assert "return a / 0" in " ".join(check(notebook, "1.1")["lines"])


# The answers to 4.1, 4.2 and 4.3, where {0}, {1} and {2} are the right ones; and their points.
HABITS = {
    "errors": (["1 / 0\n{0}", "{1}\nexit()", "{2}\nx = (\n"], [2, 2, 0]),
    "not Python": (["x = (\n{0}", "{1}\ndef f(:", "{2}\nreturn"], [2, 2, 3]),
    "names from below": (
        ["accumulate = early", "early = late\n{1}", "{0}\nlate = accumulate\ndel accumulate"],
        [2, 2, 0],
    ),
    "slips": (["{0}\ncheck = 5", "{1}\nmg.manual_seed = 42", "{2}"], [2, 2, 3]),
    "pasted": (
        ["\ufeff{0}\nx\xa0= 1", "  x = 1\n  y = 2", "from __future__ import annotations\n{2}"],
        [2, 0, 3],
    ),
    "redefined": (
        ["{0}", "{1}\naccumulate = None", "{2}\nprogress(); hint('4.1'); check('4.2', 1)"],
        [2, 2, 3],
    ),
}


@pytest.mark.slow
def test_the_page_marks_untidy_notebooks_as_the_grader_does(tmp_path):
    ids = "4.1", "4.2", "4.3"
    right = [cell(handed_in(4), id, "answer")["source"] for id in ids]
    script = "import sys\nfrom minigrad.course.page.buttons import respond\n"
    script += "respond(input(), lambda message: print(message, file=sys.__stdout__))"
    by_page = {}
    for habit, (answers, _) in HABITS.items():
        notebook = load(BLANKS[4])
        for id, answer in zip(ids, answers):
            cell(notebook, id, "answer")["source"] = answer.format(*right)
        save(notebook, tmp_path / "class" / habit / BLANKS[4].name)
        request = json.dumps(marking(notebook, *ids))
        lines = subprocess.check_output([sys.executable, "-c", script], input=request, text=True)
        marks = {m["id"]: m["points"] for m in map(json.loads, lines.splitlines()) if "id" in m}
        by_page[habit] = [marks[id] for id in ids]
    rows = grade(tmp_path / "class")
    by_grader = {habit: [int(rows[habit][f"exercise {id}"]) for id in ids] for habit in rows}
    assert by_page == by_grader == {habit: points for habit, (_, points) in HABITS.items()}


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("x = 1\ny = )", "In your code, line 2\n    y = )\n"),
        ("if True:\nx = 1", "IndentationError"),
        ("x = 1\nreturn x", "line 2\n    return x"),
        ("import minigrad as mg\nmg.ones(2) @ mg.ones(3)", "line 2, in <module>\n    mg.ones(2) @"),
        ("def f():\n    f()\nf()", "RecursionError"),
        ("%timeit 1 + 1", "none of Jupyter's commands"),
        ("def f(x: Tensor): pass", "NameError"),
        ("exit(3)", "SystemExit"),
        ("input()", "Put the value in the code"),
        ("import absent_package", "only NumPy, minigrad"),
        (TAPE + "tape.plot().savefig('a.png')", "no `savefig`"),
        ("from minigrad import viz\nviz.lines", "no matplotlib"),
        ("from minigrad import viz\nviz.view({'a': 1})", "Give a dict of tapes"),
    ],
)
def test_an_error_shows_the_readers_lines_and_stops_the_run(source, says):
    reply = play(f"{source}\nprint('next')")
    assert says in reply["error"] and ".py" not in reply["error"] and not reply["text"]


@pytest.mark.parametrize(
    "line",
    [
        "",
        "tape",
        "tape.plot('a')",
        "tape.view()",
        "from minigrad import viz; viz.view({'a': tape})",
    ],
)
def test_each_way_to_ask_for_a_tape_draws_it_once(line):
    reply = play(TAPE + line)
    assert (len(reply["figures"]), reply["error"], reply["text"]) == (1, "", "")


def test_a_limit_is_drawn_and_figures_are_counted():
    loop = "from minigrad import viz\nfor _ in range(50): viz.compare({'a': tape}, limit='2 KiB')"
    reply = play(TAPE + loop)
    assert len(reply["figures"]) == MOST_FIGURES and reply["text"].count("Only the first") == 1
    assert reply["figures"][0]["options"]["limit"] == 2048


@given(st.lists(st.integers(0, 9000), max_size=5))
def test_long_output_keeps_both_its_ends(lengths):
    pieces = [(str(at) + "abcdef") * (length // 7) for at, length in enumerate(lengths)]
    shown = []
    screen = Screen(lambda message: shown.append(json.loads(message)["text"]))
    screen.writelines(pieces)
    screen.finish()
    whole = "".join(pieces)
    if (extra := len(whole) - HEAD - TAIL) > 0:
        whole = f"{whole[:HEAD]}\n[{extra:,} characters are left out here]\n{whole[-TAIL:]}"
    assert "".join(shown) == whole


@pytest.mark.parametrize("k", [3, 100])
def test_the_playgrounds_micro_batches_give_the_whole_gradient_for_any_k(k):
    printed = play(EXAMPLES[0].replace("k = 4", f"k = {k}"))["text"]
    assert re.fullmatch(rf"k = 1: .* ([\d.]+)\nk = {k}: .* \1\n", printed)


@pytest.mark.slow
def test_the_playgrounds_examples_run_outside_the_page_too():
    assert len(EXAMPLES) == 4
    printed = subprocess.check_output([sys.executable, "-c", "\n".join(EXAMPLES[:3])], text=True)
    assert "plain: peak 5,300 MiB" in printed
