"""What a reader does in a page that runs code."""

from pathlib import Path

import yaml
from course_files import BLANKS, ROOT, load
from playwright.sync_api import expect

CONFIG = yaml.safe_load((ROOT / "book/_config.yml").read_text(encoding="utf-8"))
IN_PAGE = CONFIG["sphinx"]["config"]["exercises_in_page"]
LESSONS = [n for n, path in BLANKS.items() if any(map(Path(path.stem).match, IN_PAGE))]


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


def download(page, which=0, **how):
    """The notebook that a click on a link gives."""
    with page.expect_download() as started:
        page.get_by_role("link", name="Download my notebook").nth(which).click(**how)
    assert started.value.suggested_filename == Path(page.url).with_suffix(".ipynb").name
    return load(started.value.path())
