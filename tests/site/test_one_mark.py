"""Whatever a student does, the page's total is the grader's for the download, or says it is old."""

import json
import random
import re

import pytest
from course_files import BLANKS, cell, grade, handed_in, known, load, save
from playwright.sync_api import expect
from reader import address, button, code_in, download, exercise, press, write

pytestmark = pytest.mark.usefixtures("runtime")
IDS = "4.1", "4.2", "4.3"
RIGHT = {id: cell(handed_in(4), id, "answer")["source"] for id in IDS}
BLANK = {id: cell(load(BLANKS[4]), id, "answer")["source"] for id in IDS}
CALLS_THE_FIRST = """def accumulate_rmse(model, batches):
    accumulate(model, batches)
    with mg.no_grad():
        mse = sum(F.mse_loss(model(x), y).item() for x, y in batches) / len(batches)
    for p in model.parameters():
        p.grad = p.grad / (2 * mse**0.5)
"""
UNTIDY = [
    "{}",
    "{}\n1 / 0",  # the grader goes on past an error
    "print(undefined)\n{}",
    "{}\nx = (",
    "{}\nimport builtins\nbuiltins.two = 2",
    "assert two == 2\nraise SystemExit\n{}",
    "if two:\n    F = None\n{}",  # harmless, unless an earlier run or cell has left `two`
    "{}\nmg.set_default_device('meta')",
]


def ways_to_download(page):
    def save_link_as():
        link = page.get_by_role("link", name="Download my notebook").first
        return json.loads(link.evaluate("async link => (await fetch(link.href)).text()"))

    return [
        save_link_as,
        lambda: download(page),
        lambda: download(page, which=1),
        lambda: download(page, button="middle"),
        lambda: download(page, which=1, modifiers=["ControlOrMeta"]),
    ]


def answers_in(notebook):
    return {id: "".join(cell(notebook, id, "answer")["source"]) for id in IDS}


def total(page):
    """The points that the page stands by; None if it says that they are old."""
    found = re.fullmatch(r"(\d+) of 7 points( before your last .*)?", text_of_total(page))
    return None if found[2] else int(found[1])


def text_of_total(page):
    return page.locator(".run-total").text_content()


class Student:
    """Works at random in two tabs, and notes each total that stands with its download."""

    def __init__(self, page, site, seed):
        self.random, self.tabs = random.Random(seed), [page, page.context.new_page()]
        self.answers, self.claims = dict(BLANK), []
        for tab in self.tabs:
            tab.set_viewport_size(page.viewport_size)
            tab.goto(site + address(4))

    def act(self, action):
        self.tabs[0].bring_to_front()
        id = self.random.choice(IDS)
        action(self, id, exercise(self.tabs[0], id))
        self.look()

    def look(self):
        """The tabs agree, and a download holds what was typed."""
        here, there = self.tabs
        expect(there.locator(".run-total")).to_have_text(text_of_total(here))
        notebook = self.random.choice(ways_to_download(here))()
        assert answers_in(notebook) == self.answers
        if (points := total(here)) is not None:
            marks = " ".join(here.locator(".run-cell .run-mark").all_text_contents())
            assert sum(map(int, re.findall(r"(\d+) of", marks))) == points
            self.claims.append((points, notebook))

    def edit(self, id, box):
        bodies = [RIGHT[id], RIGHT[id].replace(" / k", "").replace("2 * ", "")]
        body = self.random.choice(bodies + [RIGHT[id], CALLS_THE_FIRST] * (id == "4.3"))
        self.answers[id] = self.random.choice(UNTIDY).format(body)
        write(box, self.answers[id])

    def reset(self, id, box):
        write(box, "anything")
        button(box, "Reset").click()
        self.answers[id] = BLANK[id]

    def check(self, id, box):
        if "editing" in box.get_attribute("class"):
            press(box, "Check")
        else:
            press(self.tabs[0], "Check all")
        assert total(self.tabs[0]) is not None

    def edit_during_a_check(self, id, box):
        button(self.tabs[0], "Check all").click()
        self.edit(id, box)
        expect(button(self.tabs[0], "Check all")).to_be_enabled()

    def stop(self, id, box):
        write(box, "import builtins\nbuiltins.two = 2\nprint('going')\nwhile True: pass")
        button(box, "Check").click()
        expect(box.locator(".run-result")).to_contain_text("going")
        button(box, "Stop").click()
        assert total(self.tabs[0]) is None
        write(box, self.answers[id])

    def reload(self, id, box):
        self.tabs[0].reload()
        expect(self.tabs[0].locator(".run-total")).to_be_visible()

    def change_tab(self, id, box):
        self.tabs.reverse()
        for id, answer in self.answers.items():  # which waits for the other tab's news
            if answer != BLANK[id]:
                expect(exercise(self.tabs[0], id).get_by_role("textbox")).to_be_visible()
                assert code_in(exercise(self.tabs[0], id)) == answer


def assert_the_grader_agrees(claims, folder):
    different = list({json.dumps(claim): claim for claim in claims}.values())
    for number, (_, notebook) in enumerate(different):
        save(notebook, folder / "class" / f"student{number}" / BLANKS[4].name)
    rows = grade(folder / "class")
    scores = [int(rows[f"student{number}"]["score"]) for number in range(len(different))]
    assert scores == [points for points, _ in different]


LONGER = [pytest.param(seed, 4, marks=pytest.mark.full) for seed in range(1, 4)]


@pytest.mark.parametrize(("seed", "rounds"), [(0, 1), *LONGER])
def test_a_total_that_stands_is_the_graders(page, site, screen, tmp_path, seed, rounds):
    student = Student(page, site, f"{seed} {screen}")
    once = Student.reset, Student.stop, Student.reload, Student.change_tab, Student.check
    for _ in range(rounds):
        actions = [*once, Student.edit_during_a_check, *[Student.edit] * 5]
        student.random.shuffle(actions)
        for action in [*actions, Student.edit, Student.check]:
            student.act(action)
    assert any(points for points, _ in student.claims)
    assert_the_grader_agrees(student.claims, tmp_path)
    assert not page.faults


def test_a_mark_falls_with_the_answer_that_it_leans_on(page, site):
    page.goto(site + address(4))
    write(first := exercise(page, "4.1"), RIGHT["4.1"] + "1 / 0")
    write(third := exercise(page, "4.3"), CALLS_THE_FIRST)
    assert re.search("ZeroDivisionError.*4.1: passed", press(first, "Check"), re.S)
    assert total(page) == 5
    page.evaluate("localStorage.clear()")  # what is on the screen is still the student's work
    for way in ways_to_download(page):
        assert answers_in(way())["4.3"] == CALLS_THE_FIRST
    assert press(third, "Check") and total(page) == 5
    button(first, "Reset").click()
    assert total(page) is None
    expect(third.locator(".run-mark")).to_have_text("3 of 3 when last checked")
    assert press(third, "Check") and total(page) == 0

    write(first, "%matplotlib inline\n" + RIGHT["4.1"] + "!ls")
    press(first, "Check")
    expect(page.locator(".run-total")).to_contain_text("the grader may give more")


def test_no_run_leaves_anything_for_the_next(page, site):
    (recursive,) = (a["code"] for a in known("wrong") if "recursion runs out" in a.get("says", ""))
    page.goto(site + address(1))
    box = exercise(page, "1.3")
    write(box, f"import sys\nsys.setrecursionlimit(10**5)\nopen('left', 'w')\n{recursive}")
    assert "4 of 4" in press(box, "Check")
    write(box, f"import os\nprint(os.path.exists('left'))\n{recursive}")
    assert re.match("False\n.*2 of 4", press(box, "Check"))
