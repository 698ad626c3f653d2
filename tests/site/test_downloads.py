"""Installing from the site alone: its wheel, its notebooks, and its links to GitHub and Colab."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
REPOSITORY = "https://github.com/OWNER/NAME"  # what the fixture `published` builds for


def download(page, name, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).first.click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def test_the_wheel_installs_and_hands_out_the_notebooks_that_the_site_does(page, site, tmp_path):
    page.goto(site + "book/install.html")
    wheel = download(page, "Download the wheel", tmp_path)
    archive = download(page, "Download the notebooks", tmp_path)
    commands = page.locator("article").text_content()
    assert set(re.findall(r"[\w.-]+\.whl", commands)) == {wheel.name}

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run("-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "-t", "installed", wheel)
    assert str(tmp_path) in run("-c", "import minigrad; print(minigrad.__file__)")
    run("installed/bin/minigrad", "lab", "--no-open")
    files = filter(Path.is_file, (tmp_path / "minigrad-lessons").rglob("*"))
    handed_out = {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in files}
    with zipfile.ZipFile(archive) as zipped:
        offered = {name: zipped.read(name) for name in zipped.namelist() if name[-1] != "/"}
    assert offered == handed_out and len(offered) > 32
    with zipfile.ZipFile(wheel) as zipped:
        assert not [name for name in zipped.namelist() if "solutions" in name]

    page.goto(site + "notebooks/exercises/04_accumulation.html")
    notebook = download(page, "Download my notebook", tmp_path)
    blank = offered["minigrad-lessons/exercises/04_accumulation.ipynb"].decode()
    assert nbformat.read(notebook, as_version=4) == nbformat.reads(blank, as_version=4)


def test_a_lesson_is_downloaded_with_no_outputs(html):
    for lesson in ROOT.glob("notebooks/*.ipynb"):
        page = html / "notebooks" / f"{lesson.stem}.html"
        link = re.search(r'href="([^"]+)" download>Download this', page.read_text("utf-8"))[1]
        cells = json.loads((page.parent / link).read_text("utf-8"))["cells"]
        assert link.endswith(lesson.name) and not any(cell.get("outputs") for cell in cells)


def test_the_site_has_an_address_only_if_the_environment_gave_one(html):
    install = (html / "book/install.html").read_text("utf-8")
    lesson = (html / "notebooks/01_autograd.html").read_text("utf-8")
    has_branch = (html.parent / "colab").exists()
    assert "REPOSITORY_URL" not in install
    assert ("Open in Colab" in lesson) == ("Open in Colab" in install) == has_branch
    assert ("https://github.com/" in install) == has_branch


def test_a_published_site_gives_its_repository(published):
    install = (published / "html/book/install.html").read_text("utf-8")
    assert f"git clone {REPOSITORY} minigrad" in re.sub("<[^>]*>", "", install)
    exercises = (published / "html/notebooks/exercises/04_accumulation.html").read_text("utf-8")
    assert f'href="{REPOSITORY}"' in exercises


def test_a_colab_link_leads_to_a_notebook_that_installs_the_wheel_beside_it(published):
    page = (published / "html/notebooks/exercises/04_accumulation.html").read_text("utf-8")
    colab = "https://colab.research.google.com/github/OWNER/NAME/blob"
    branch, linked = re.search(f'href="{colab}/([^/]+)/([^"]+)"', page).groups()
    workflow = (ROOT / ".github/workflows/pages.yml").read_text("utf-8")
    assert f"git push --force origin {branch}\n" in workflow and "book/_build/colab\n" in workflow

    notebooks = list((published / "colab").rglob("*.ipynb"))
    assert published / "colab" / linked in notebooks and len(notebooks) == 33
    (wheel,) = (published / "colab").glob("*.whl")
    with zipfile.ZipFile(wheel) as zipped:
        metadata = zipped.read(next(n for n in zipped.namelist() if "METADATA" in n)).decode()
    for path in notebooks:
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") for cell in notebook.cells)
        magic, verb, _, requirement, *_ = shlex.split(notebook.cells[0].source, comments=True)
        wanted = Requirement(requirement)
        assert (magic, verb) == ("%pip", "install")
        assert wanted.url == f"{REPOSITORY}/raw/{branch}/{wheel.name}"
        assert f"Name: {wanted.name}\n" in metadata
        assert all(f"Provides-Extra: {extra}\n" in metadata for extra in wanted.extras)
        is_lesson = path.parent.name != "exercises"
        uses_a_gpu = is_lesson or path.name == "17_project.ipynb"
        assert (notebook.metadata.get("accelerator") == "GPU") == uses_a_gpu
        assert ("mpi" in wanted.extras) == (is_lesson and path.name[:2] in ("12", "15"))
        assert ("pytorch" in wanted.extras) == path.name.startswith("16")


def test_the_address_comes_from_the_environment(extensions, monkeypatch):
    from repository import ConfigError, address, colab_link

    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://git.example")
    assert address() == ""
    monkeypatch.setenv("GITHUB_REPOSITORY", "OWNER/NAME")
    assert address() == "https://git.example/OWNER/NAME"
    app = SimpleNamespace(config=SimpleNamespace(repository_address=address()))
    assert colab_link(app, "01_autograd.ipynb") == ""  # Colab reads only github.com
    monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
    with pytest.raises(ConfigError, match="OWNER/NAME, or unset it"):
        address()
