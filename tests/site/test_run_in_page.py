"""The exercises and the playground, run in Chromium on the site's own Python."""

import json
import re
from pathlib import Path

import pytest
from course_files import BLANKS, SOLUTIONS, cell, edit, grade, handed_in, known, load, save
from playwright.sync_api import expect
from reader import LESSONS, address, button, code_in, download, exercise, press, write

from minigrad.course import feedback
from minigrad.course.checking.exercise import PROJECT, exercises, find

pytestmark = pytest.mark.usefixtures("runtime")
RIGHT = "d = a * (1 - t * t)\nreturn t + d * b, d * (a + 1)"  # to 1.1, as it is typed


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
    said = press(box, "Check").replace("press Hint", 'run hint("1.1")')
    assert said.split() == in_jupyter(capsys, f"import math\n{wrong}\n{check}")
    assert not re.search(r"hint\(|progress\(|that cell", page.locator("article").inner_text())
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
    expect(page.locator(".run-total")).to_have_text("1 of 7 points")
    assert not page.faults


def test_a_student_works_through_a_lesson_and_hands_it_in(page, site, screens, tmp_path):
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
    expect(first.get_by_text("From before your last change")).to_be_visible()
    expect(second.get_by_text("From before your last change")).to_be_hidden()
    expect(second.locator(".run-tapes")).to_contain_text(re.compile("yours.*target", re.S))
    page.set_viewport_size(screens["phone"])
    yours, target = (chart.bounding_box() for chart in second.locator(".chart").all())
    assert 0 < target["y"] + target["height"] - yours["y"] < 0.8 * screens["phone"]["height"]

    write(first, cell(handed_in(5), "5.1", "answer")["source"])  # never checked
    points = find("5.1").points + find("5.2").points
    assert "Exercise 5.1: passed" in press(page, "Check all", ".run-summary")
    expect(page.locator(".run-total")).to_contain_text(f"{points} of")
    sent = save(download(page, which=1), tmp_path / "class" / "ada" / BLANKS[5].name)
    assert grade(sent.parents[1])["ada"]["score"] == str(points)
    assert not page.faults


def run_in_the_browser(page, site, requests):
    """Each request's marks by exercise. For speed, and unlike the page, they share one Python."""
    page.goto(site + address(1))
    script = """async (requests) => {
        const { runtime } = JSON.parse(document.getElementById("run-data").textContent);
        const folder = new URL(`../../_static/${runtime.folder}`, location).href;
        const worker = new Worker("../../_static/run/worker.js", { type: "module" });
        const ask = (request, marks = {}) => new Promise((resolve, reject) => {
            worker.onmessage = ({ data }) => {
                if (data.kind === "mark") marks[data.id] = { ...data, tapes: null };
                if (data.kind === "done") resolve(marks);
                if (data.kind === "crashed") reject(new Error(data.text));
            };
            worker.postMessage(request);
        });
        const [files, results] = [{}, []];
        for (const name in runtime.sizes) files[name] = await (await fetch(folder + name)).blob();
        await ask({ folder, files, packages: runtime.packages });
        for (const request of requests) results.push(await ask(JSON.parse(request)));
        return results;
    }"""
    return page.evaluate(script, [json.dumps(request) for request in requests])


def marking(notebook, ids):
    cells = {c["id"]: c["source"] for c in notebook["cells"] if c["cell_type"] == "code"}
    return {"exercises": ids, "cells": cells}


def test_every_right_answer_passes_in_the_browser(page, site):
    requests = [marking(handed_in(n), [each.id for each in exercises(n)]) for n in LESSONS]
    marks = [mark for each in run_in_the_browser(page, site, requests) for mark in each.values()]
    assert len(marks) == sum(len(exercises(n)) for n in LESSONS) > 30
    assert not [mark for mark in marks if mark["status"] != "passed"]


@pytest.mark.full
def test_every_known_answer_gets_the_same_mark_and_cause_in_the_browser(page, site):
    changes = [c for c in known("wrong") + known("right") if int(float(c["exercise"])) in LESSONS]
    requests = []
    for change in changes:
        edit(notebook := load(SOLUTIONS[int(float(change["exercise"]))]), change)
        requests.append(marking(notebook, [change["exercise"]]))
    different = []
    for change, marks in zip(changes, run_in_the_browser(page, site, requests)):
        mark = marks[change["exercise"]]
        points = change.get("points", 0) if "says" in change else find(change["exercise"]).points
        text = " ".join(" ".join(mark["lines"]).split())
        if mark["points"] != points or change.get("says", "") not in text:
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


def test_the_project_ends_with_the_readers_engine_drawing_in_text(page, site):
    page.goto(site + address(PROJECT))
    for step in exercises(PROJECT):
        write(exercise(page, step.id), cell(handed_in(PROJECT), step.id, "answer")["source"])
    said = press(page.locator("article"), "Check all", ".run-summary")
    assert said.count("MemoryError") == 3 and "accuracy 100%" in said
    assert re.search("[▁-█]{4} √n segments: slope 0.4", said)
    expect(page.locator(".run-total")).to_have_text("24 of 24 points")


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


def test_a_loop_that_prints_stays_in_a_box_and_stops_from_any_example(page, site, screen):
    page.goto(site + "book/playground.html")
    box = page.locator(".run-cell:visible")
    write(box, "while True:\n    print('again')")
    button(box, "Run").click()
    expect(box.locator(".run-result")).to_contain_text("again\n" * 1500)
    assert box.locator(".run-result").bounding_box()["height"] < page.viewport_size["height"] / 2
    page.locator("label", has_text="Your own").click()
    button(box, "Stop").click()
    expect(button(box, "Run")).to_be_enabled()
    expect(button(box, "Stop")).to_be_hidden()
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
    # From disk, a browser refuses the theme's preload of its fonts, and then loads them as usual.
    assert not [fault for fault in page.faults if "Access to font at 'file:" not in fault]


def test_a_browser_that_keeps_nothing_says_so(page, site):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    page.route("**/*.wasm", lambda route: route.abort())
    page.goto(site + address(1))
    write(box := exercise(page, "1.1"), "mine = 1")
    expect(box.get_by_text("does not keep your work")).to_be_visible()
    assert cell(download(page), "1.1", "answer")["source"] == "mine = 1"


def test_what_the_released_site_kept_in_the_browser_opens_whole(page, site):
    kept = json.loads(Path(__file__).with_name("kept_by_ad95998.json").read_text("utf-8"))
    written = {key.rpartition(":")[2]: json.loads(kept[key]) for key in kept if ":" in key}
    page.goto(site + address(4))
    page.evaluate("kept => Object.assign(localStorage, kept)", kept)
    page.reload()
    ids = "4.1", "4.2", "4.3"
    answers = [written[f"ex4_{n}-answer"] for n in (1, 2, 3)]
    assert [code_in(exercise(page, id)) for id in ids] == answers
    expect(exercise(page, "4.1").locator(".run-mark")).to_have_text("2 of 2 when last checked")
    assert "Hint 2 of" in press(exercise(page, "4.2"), "Hint", ".run-hints")
    notebook = download(page)
    assert [cell(notebook, id, "answer")["source"] for id in ids] == answers
    page.goto(site + "book/playground.html")
    assert code_in(page.locator(".run-cell:visible")) == written["accumulation-example"]
