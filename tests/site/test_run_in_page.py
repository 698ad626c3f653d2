"""The exercises and the playground, run in Chromium on the site's own Python."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from course_files import BLANKS, SOLUTIONS, cell, edit, handed_in, known, load, table
from playwright.sync_api import expect

from minigrad.course import feedback
from minigrad.course.checking.exercise import exercises, find

LESSONS = range(1, 10)
RIGHT = "d = a * (1 - t * t)\nreturn t + d * b, d * (a + 1)"  # to 1.1, as it is typed


@pytest.fixture(autouse=True)
def _needs_the_runtime(html):
    if not (html / "_static/runtime").is_dir():
        pytest.skip("the book was built without its runtime")


def address(lesson):
    return f"notebooks/exercises/{BLANKS[lesson].stem}.html"


def exercise(page, id):
    return page.locator(f"[data-cell=ex{id.replace('.', '_')}-answer]")


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def write(box, code):
    if "editing" not in box.get_attribute("class"):
        box.locator(".run-edit").click()
    box.get_by_role("textbox").press("ControlOrMeta+a")
    box.page.keyboard.insert_text(code)


def code_in(box):
    expect(box.get_by_role("textbox")).to_be_visible()
    return "\n".join(box.locator(".cm-line").all_text_contents())


def press(box, name, output=".run-result"):
    """Press a button that runs code, wait for the end, and return the text that it printed."""
    button(box, name).click()
    expect(button(box, name)).to_be_enabled()
    return "".join(box.locator(f"{output} > :is(pre, p)").all_text_contents())


def in_jupyter(capsys, source):
    """The words that a notebook would print for this code."""
    capsys.readouterr()
    exec(f"from minigrad.course import check, hint\n{source}", {"__name__": "__main__"})
    return capsys.readouterr().out.split()


def is_too_wide(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_a_newcomer_solves_the_first_exercise(page, site, screen, capsys, monkeypatch):
    monkeypatch.setattr(feedback, "_hints_given", feedback.Counter())
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(site + "book/index.html")
    page.locator("article a[href$='exercises/01_autograd.html']").first.click()
    box = exercise(page, "1.1")
    expect(button(box, "Write your answer")).to_be_visible()
    assert not [url for url in asked if "/runtime/" in url]

    held = []  # NumPy's download, held back so that the progress can be seen
    page.route("**/numpy.zip", lambda route: held.append(route))
    button(box, "Write your answer").click()
    expect(box.locator(".run-status")).to_contain_text(re.compile(r"Python: [1-9]\d* of \d+ MB"))
    page.unroute("**/numpy.zip")  # which lets it go on
    expect(box.get_by_role("textbox")).to_be_focused()
    page.keyboard.type("return a / 1, b")
    wrong = code_in(box)
    assert wrong.endswith("# YOUR CODE HERE\n    return a / 1, b")
    check = "check('1.1', gradients_by_hand)"
    assert press(box, "Check").split() == in_jupyter(capsys, f"import math\n{wrong}\n{check}")
    assert press(box, "Hint", ".run-hints").split() == in_jupyter(capsys, "hint('1.1')")

    button(box, "Reset").click()
    button(box, "Undo").click()
    assert code_in(box) == wrong
    page.keyboard.press("ControlOrMeta+End")
    page.keyboard.press("Shift+Home")
    page.keyboard.type(RIGHT)
    page.keyboard.press("Shift+Enter")
    expect(box.locator(".run-mark")).to_have_text("✓ 1 of 1")
    expect(box.locator(".run-result")).to_contain_text("Exercise 1.1: passed, 1 of 1 point.")
    assert not is_too_wide(page)

    solved = code_in(box)
    page.reload()
    assert code_in(box) == solved
    expect(page.locator(".run-total")).to_have_text("1 of 7 points so far")
    write(box, solved + "  # changed")
    expect(page.locator(".run-total")).to_have_text("0 of 7 points so far")
    assert not page.faults


def test_a_student_works_through_a_lesson_and_hands_it_in(page, site, tmp_path):
    page.goto(site + address(5))
    first, second = exercise(page, "5.1"), exercise(page, "5.2")
    write(first, "while True:\n    print('<b>again</b>')")
    button(first, "Check").click()
    expect(first.locator(".run-result")).to_contain_text("<b>again</b>")
    button(first, "Stop").click()
    expect(first.locator(".run-note:visible")).to_have_text("Stopped in exercise 5.1.")

    write(first, "x = 1\ndef best_segments(n, boundary, inner)\n    pass")
    assert "exercise 5.1, line 2\n    def best_segments(n, boundary, inner)" in press(
        first, "Check"
    )
    write(second, cell(handed_in(5), "5.2", "answer")["source"] + "  # √n </script>")
    assert re.search("error in exercise 5.1.*Exercise 5.2: passed", press(second, "Check"))
    expect(second.locator(".run-tapes")).to_contain_text(re.compile("yours.*target", re.S))

    write(first, cell(handed_in(5), "5.1", "answer")["source"])  # never checked
    points = find("5.1").points + find("5.2").points
    assert f"Lesson 5: {points} of" in press(page, "Run", ".run-progress")
    expect(page.locator(".run-total")).to_contain_text(f"{points} of")

    with page.expect_download() as download:
        button(page, "Download my notebook").click()
    assert download.value.suggested_filename == BLANKS[5].name
    download.value.save_as(tmp_path / "class" / "ada" / BLANKS[5].name)
    subprocess.run(
        [sys.executable, "-m", "minigrad.course", "grade", "class"], cwd=tmp_path, check=True
    )
    (row,) = table(tmp_path / "grades")
    assert (row["student"], row["score"]) == ("ada", str(points))
    assert not page.faults


def marks_in_the_browser(page, site, notebooks):
    """Check each (exercise id, notebook) on one Python. Return each mark, and what was printed."""
    requests = []
    for id, notebook in notebooks:
        code = [c for c in notebook["cells"] if c["cell_type"] == "code"]
        above = code[: code.index(cell(notebook, id, "check"))]
        wanted = [c for c in above if not c["id"].endswith("-check")] + [
            cell(notebook, id, "check")
        ]
        requests.append({"cells": [{"name": c["id"], "source": c["source"]} for c in wanted]})
    page.goto(site + address(1))
    script = """async (requests) => {
        const { Python } = await import("../../_static/run/python.js");
        const { runtime } = JSON.parse(document.getElementById("run-data").textContent);
        const [python, results] = [new Python(runtime, () => {}), []];
        for (const request of requests) {
            let text = "";
            const { marks } = await python.run(request, (message) => (text += message.text ?? ""));
            results.push([Object.values(marks)[0], " ".concat(text).replace(/\\s+/g, " ")]);
        }
        return results;
    }"""
    return page.evaluate(script, requests)


def test_every_right_answer_passes_in_the_browser(page, site):
    every = [(each.id, handed_in(lesson)) for lesson in LESSONS for each in exercises(lesson)]
    results = marks_in_the_browser(page, site, every)
    assert len(results) == 31
    assert not [text for mark, text in results if not mark or mark["status"] != "passed"]


@pytest.mark.full
def test_every_known_answer_gets_the_same_mark_and_cause_in_the_browser(page, site):
    changes = [c for c in known("wrong") + known("right") if float(c["exercise"]) < LESSONS.stop]
    notebooks = [(c["exercise"], load(SOLUTIONS[int(float(c["exercise"]))])) for c in changes]
    for change, (_, notebook) in zip(changes, notebooks):
        edit(notebook, change)
    different = []
    for change, (mark, text) in zip(changes, marks_in_the_browser(page, site, notebooks)):
        points = change.get("points", 0) if "says" in change else find(change["exercise"]).points
        if not mark or mark["points"] != points or change.get("says", "") not in text:
            different.append((change, text))
    assert not different


def test_each_exercise_has_an_editor_or_is_told_where_to_run(page, site):
    for lesson in LESSONS:
        page.goto(site + address(lesson))
        expect(button(page, "Write your answer")).to_have_count(len(exercises(lesson)))
        expect(page.locator(".run-total")).to_be_visible()
        expect(page.locator(".run-locally")).to_be_hidden()
    page.goto(site + address(10))
    expect(page.locator(".run-locally")).to_contain_text("minigrad lab")
    assert not page.faults


def test_the_playground_runs_its_examples_and_the_readers_changes(page, site, screens):
    page.set_viewport_size(screens["phone"])
    page.goto(site + "book/playground.html")
    examples = {
        "Accumulation": r"k = 1: .* ([\d.]+)\nk = 4: .* \1\n",
        "√n checkpoints": r"8 segments: 1\d activations",
        "ResNet-50 on meta": "plain: peak 5,300 MiB\nplanned: peak 2,343 MiB",
        "Your own": "MiB",
    }
    box = page.locator(".run-cell:visible")
    for name, says in examples.items():
        page.locator("label", has_text=name).click()
        assert re.search(says, press(box, "Run"))
        expect(box.locator(".run-tapes :is(svg, canvas)").first).to_be_visible()
        assert not is_too_wide(page)
    write(box, code_in(box) + "\ntape.plot('<i>mine</i>')\nimport matplotlib")
    assert "only NumPy, minigrad" in press(box, "Run")
    expect(box.locator(".run-tapes")).to_contain_text("<i>mine</i>")
    assert not page.faults


def test_the_editor_by_keyboard_and_in_two_tabs(page, site):
    other = page.context.new_page()
    page.context.route("**/*.wasm", lambda route: route.abort())  # this test needs no Python
    for tab in (other, page):
        tab.goto(site + address(1))
    box = exercise(page, "1.2")
    expect(button(exercise(other, "1.2"), "Hint")).to_be_visible()
    button(box, "Write your answer").press("Enter")
    expect(box.get_by_role("textbox")).to_be_focused()
    page.keyboard.type("if a / b:\nx")
    page.keyboard.press("Tab")
    assert code_in(box).endswith("\n    if a / b:\n            x")
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(button(box, "Check")).to_be_focused()
    expect(exercise(other, "1.2").get_by_role("textbox")).to_contain_text("if a / b:            x")


@pytest.mark.parametrize("file", ["editor.js", "pyodide.asm.wasm", "numpy.zip", "pyodide.mjs"])
def test_a_failed_download_says_how_to_run_locally(page, site, file):
    page.context.route(f"**/{file}", lambda route: route.fulfill(body="<p>Sign in to the wifi"))
    page.goto(site + "book/playground.html")
    box = page.locator(".run-cell:visible")
    button(box, "Edit" if file == "editor.js" else "Run").click()
    expect(box.locator(".run-result")).to_contain_text(re.compile("could not.*minigrad lab"))


@pytest.mark.parametrize("lack", ["web server", "WebAssembly"])
def test_a_page_that_cannot_run_code_says_how_to_run_locally(page, site, html, lack):
    if lack == "WebAssembly":
        page.add_init_script("delete window.WebAssembly")
    page.goto((html / address(1)).as_uri() if lack == "web server" else site + address(1))
    expect(page.locator(".run-locally")).to_contain_text(re.compile(f"{lack}.*minigrad lab"))
    expect(page.locator(".run-cell")).to_have_count(0)
    assert not page.faults


def test_a_browser_that_keeps_nothing_says_so(page, site):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    page.route("**/*.wasm", lambda route: route.abort())
    page.goto(site + address(1))
    write(box := exercise(page, "1.1"), "mine = 1")
    expect(box.get_by_text("does not keep your work")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download my notebook").click()
    assert cell(load(download.value.path()), "1.1", "answer")["source"] == "mine = 1"


def test_what_the_released_site_kept_in_the_browser_opens_whole(page, site):
    kept = json.loads(Path(__file__).with_name("kept_by_ad95998.json").read_text("utf-8"))
    written = {key.rpartition(":")[2]: json.loads(kept[key]) for key in kept if ":" in key}
    page.goto(site + address(4))
    page.evaluate("kept => Object.assign(localStorage, kept)", kept)
    page.reload()
    ids = "4.1", "4.2", "4.3"
    answers = [written[f"ex4_{n}-answer"] for n in (1, 2, 3)]
    assert [code_in(exercise(page, id)) for id in ids] == answers
    expect(exercise(page, "4.1").locator(".run-mark")).to_contain_text("2 of 2")
    assert "Hint 2 of" in press(exercise(page, "4.2"), "Hint", ".run-hints")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download my notebook").first.click()
    assert [cell(load(download.value.path()), id, "answer")["source"] for id in ids] == answers
    page.goto(site + "book/playground.html")
    assert code_in(page.locator(".run-cell:visible")) == written["accumulation-example"]
