"""Lessons 1 to 5 present as slides, from `minigrad lab`, by keyboard and with no network.

Each deck is run at two resolutions. Most of those runs are marked `full`:
`pytest tests/site --site -m full` makes them.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect
from servers import stop

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("0[1-5]_*.ipynb"))
PATIENCE = 600  # seconds: enough for any busy machine, so that only a hang reaches it
MEASURE = Path(__file__).with_name("measure_slide.js").read_text(encoding="utf-8")
BUTTON = ".jp-Toolbar [data-command='minigrad:slides']"
# The least size of type, as a share of the screen's height. book/slides.md promises these.
SMALLEST = {"prose": 0.035, "code": 0.028, "figure": 0.022}


def read(notebook):
    return json.loads(notebook.read_text(encoding="utf-8"))["cells"]


def slide_type(cell):
    return cell["metadata"]["slideshow"]["slide_type"]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_until(is_ready):
    deadline = time.monotonic() + PATIENCE
    while not is_ready():
        assert time.monotonic() < deadline, "JupyterLab did not answer"
        time.sleep(0.2)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A running `minigrad lab`: its address, its token and its folder."""
    home, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    folder, command = home / "lessons", [sys.executable, "-m", "minigrad.course", "lab"]
    subprocess.run([*command, folder / "outputs", "--with-outputs", "--no-open"], check=True)
    places = {f"JUPYTER_{n}_DIR": str(home / n) for n in ("CONFIG", "DATA", "RUNTIME")}
    settings = os.environ | places | {"JUPYTER_TOKEN": token, "MINIGRAD_DEVICE": "cpu"}
    options = ["--no-browser", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    with subprocess.Popen([*command, folder, "--", *options], env=settings) as server:
        try:
            wait_until(lambda: server.poll() or list(home.glob("RUNTIME/jpserver-*-open.html")))
            about = json.loads(next(home.glob("RUNTIME/jpserver-*.json")).read_text())
            wait_until(lambda: is_listening(about["port"]))  # it writes its address first
            yield about["url"], token, folder
        finally:
            stop(server)


@pytest.fixture
def open_lesson(page, lab):
    """Opens a new copy of a handed-out lesson in JupyterLab, and returns the copy's path."""
    url, token, folder = lab

    def open_lesson(name, height=720):
        copy = Path(shutil.copy(folder / name, folder / f"{secrets.token_hex(4)}.ipynb"))
        page.set_viewport_size({"width": height * 16 // 9, "height": height})
        page.goto(f"{url}lab/workspaces/{copy.stem}/tree/{copy.name}?token={token}")
        expect(page.locator(".jp-Notebook h1")).to_be_visible()
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")
        return copy

    return open_lesson


def press(page, key):
    """Press a key, wait for any cell that it runs, and measure what is then on the screen."""
    page.keyboard.press(key)
    expect(page.locator(".mg-footer")).to_be_visible()
    expect(page.locator("[data-pending]")).to_have_count(0)
    return page.evaluate(MEASURE)


def watch(page, cells):
    """Present a whole deck, and return each screen that the class sees."""
    screens = [press(page, "Alt+r")]
    last = max(i for i, cell in enumerate(cells) if slide_type(cell) not in ("notes", "skip"))
    while last not in screens[-1]["cells"]:
        before = screens[-1]
        if before["not run"]:  # both keys run a cell, so we take turns
            after = press(page, "Shift+Enter" if len(screens) % 2 else "Space")
            assert (after["slide"], after["cells"]) == (before["slide"], before["cells"])
            assert after["not run"] == before["not run"][1:]
        else:
            after = press(page, "Space")
            assert after["cells"] != before["cells"]
        screens.append(after)
    return screens


def check_deck(screens, cells):
    """`cells` are the stored lesson's, whose outputs say which cells give an answer."""
    for screen in screens:
        assert not screen["cut off"] and not screen["errors"], screen
        assert all(screen[kind] >= least - 1e-4 for kind, least in SMALLEST.items()), screen
    finished = {screen["slide"]: screen for screen in screens}.values()
    assert min(screen["width"] for screen in screens) > 0.95
    assert sum(screen["height"] for screen in finished) / len(finished) > 0.7

    def first(seen, cell):
        return next(time for time, screen in enumerate(screens) if cell in screen[seen])

    shown = [i for i, cell in enumerate(cells) if slide_type(cell) not in ("notes", "skip")]
    assert {i for screen in screens for i in screen["cells"]} == set(shown)
    questions = [i for i in shown if "**Predict.**" in "".join(cells[i]["source"])]
    assert len(questions) >= 2
    for question in questions:
        result = next(i for i in shown if i > question and cells[i].get("outputs"))
        explanation = next(i for i in shown if i > result and cells[i]["cell_type"] == "markdown")
        assert first("cells", question) < first("results", result) < first("cells", explanation)

    ids = [cell["id"] for cell in cells]
    for i in shown:
        if recall := cells[i]["metadata"]["slideshow"].get("recall"):
            assert ids.index(recall) in screens[first("cells", i)]["results"]


@pytest.mark.parametrize(
    ("lesson", "height"),
    [
        pytest.param(
            path,
            height,
            id=f"{path.stem}-{height}",
            marks=[] if (path.name[:2], height) == ("05", 720) else pytest.mark.full,
        )
        for path in LESSONS
        for height in (720, 1080)
    ],
)
def test_a_deck_runs_from_the_keyboard_and_is_then_saved(page, open_lesson, lesson, height):
    copy, cells = open_lesson(lesson.name, height), read(lesson)
    check_deck(watch(page, cells), cells)

    def results(cells):
        return [bool(cell.get("outputs")) for cell in cells]

    def is_saved(is_right):
        expect(page.locator(".jp-Dialog")).to_have_count(0)  # such as "File Changed"
        try:
            return is_right(read(copy))
        except ValueError:  # it is being written
            return False

    page.keyboard.press("Control+s")  # during the show, as JupyterLab does every two minutes
    wait_until(lambda: is_saved(lambda saved: results(saved) == results(cells)))
    page.keyboard.press("Escape")
    expect(page.locator(BUTTON)).to_be_visible()
    expect(page.get_by_role("heading", name="The same in PyTorch")).to_be_in_viewport()
    page.keyboard.press("b")  # a new cell
    page.keyboard.press("Control+s")
    wait_until(lambda: is_saved(lambda saved: len(saved) == len(cells) + 1))
    assert page.faults == []


def test_stored_outputs_wait_for_the_vote_too(page, open_lesson):
    open_lesson(f"outputs/{LESSONS[3].name}", 1080)
    cells = read(LESSONS[3])
    screens = watch(page, cells)
    check_deck(screens, cells)
    assert not any(screen["not run"] for screen in screens)


def test_a_student_clicks_for_an_answer_and_a_teacher_starts_anywhere(page, open_lesson):
    cells = read(open_lesson(LESSONS[1].name))
    prose = page.locator(".jp-RenderedMarkdown")
    prose.get_by_text("What is in").click()
    answer = prose.get_by_text("the sum of all the gradients since")
    fold = prose.get_by_text("click here for the explanation").first
    expect(fold).to_be_visible()
    expect(answer).to_be_hidden()
    fold.click()
    expect(answer).to_be_visible()

    page.locator(BUTTON).click()
    expect(page.locator(".mg-footer")).to_contain_text("Calling backward again")
    expect(answer).to_be_hidden()
    question = press(page, "d")
    assert press(page, "d") == question  # in the notebook, this would delete a cell
    code = press(page, "PageDown")

    press(page, "Enter")
    page.keyboard.press("Control+End")
    page.keyboard.insert_text("\nprint(mg.tensor(6).item() *")
    page.keyboard.type(" 7)")  # here, a space is only a space
    assert press(page, "Shift+Enter")["cells"] == code["cells"]
    expect(page.locator("[data-slide] .jp-OutputArea-output")).to_have_text("2.0 4.0 6.0 42")
    assert press(page, "Shift+Space")["cells"] == question["cells"]
    assert press(page, "Home")["cells"] == [0]
    expect(page.locator(".jp-Cell")).to_have_count(len(cells))


def start_at(page, words):
    """Start the show on the slide with these words."""
    page.locator(".jp-RenderedMarkdown").get_by_text(words).first.click()
    return press(page, "Alt+r")


def test_editing_prose_returns_to_the_slide_and_a_link_leaves_it(page, open_lesson):
    open_lesson(LESSONS[1].name)
    slide = start_at(page, "Why gradients must be cleared")
    page.locator("[data-slide] .jp-RenderedMarkdown p").first.dblclick()
    expect(page.locator("[data-slide] .cm-editor")).to_be_visible()
    assert press(page, "Escape") == slide

    page.keyboard.press("Escape")
    start_at(page, "What to remember")
    page.get_by_role("link", name="the exercises").click()
    expect(page.get_by_role("heading", name="Exercises for lesson 2")).to_be_visible()
    expect(page.locator(".mg-footer")).to_have_count(0)
    expect(page.locator(BUTTON).last).to_be_visible()


def test_the_explanation_waits_for_a_running_cell_and_a_key_interrupts_it(page, open_lesson):
    open_lesson(LESSONS[1].name)
    start_at(page, "Calling backward again")
    code = press(page, "Space")
    press(page, "Enter")
    page.keyboard.press("Control+End")
    page.keyboard.insert_text("\nprint('for', 'ever', flush=True)\nwhile True: pass")
    page.keyboard.press("Escape")
    for _ in range(3):
        page.keyboard.press("Space")
    output = page.locator("[data-slide] .jp-OutputArea")
    expect(output).to_contain_text("for ever")
    expect(page.locator("[data-slide='held']")).to_have_count(1)
    page.keyboard.press("i")
    expect(output).to_contain_text("KeyboardInterrupt")
    expect(page.locator("[data-pending]")).to_have_count(0)
    assert len(press(page, "Space")["cells"]) == len(code["cells"]) + 1
