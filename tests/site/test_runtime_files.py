"""How the book's build gets Python for its pages, and what it does when it cannot."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIRST = "notebooks/exercises/01_autograd"


def test_everything_is_pinned_by_hash_and_no_host_is_named():
    pins = ROOT / "book/_ext/runtime"
    lock = (pins / "package-lock.json").read_text(encoding="utf-8")
    packages = [package for path, package in json.loads(lock)["packages"].items() if path]
    assert packages and all(package["integrity"].startswith("sha512-") for package in packages)
    assert "://" not in lock


def test_the_site_has_the_licences_and_no_solution(html):
    licences = list(html.glob("_static/runtime/LICENSES.txt"))
    if not licences:
        pytest.skip("the book was built without its runtime")
    text = licences[0].read_text(encoding="utf-8")
    assert all(name in text for name in ("Mozilla", "@codemirror/view", "NumPy Developers"))
    (package,) = html.glob("_static/runtime/*/minigrad-*.zip")
    names = [Path(name) for name in zipfile.ZipFile(package).namelist()]
    assert {name.name for name in names if name.suffix != ".py"} == {"errors.toml", "hints.toml"}
    for blank in ROOT.glob("notebooks/exercises/0*.ipynb"):
        page = (html / blank.relative_to(ROOT).with_suffix(".html")).read_text(encoding="utf-8")
        data = json.loads(re.search('<script[^>]*"run-data"[^>]*>(.*?)</script>', page)[1])
        assert data["notebook"] == json.loads(blank.read_text(encoding="utf-8"))


def test_a_failed_fetch_says_why_and_leaves_nothing(extensions, tmp_path, monkeypatch):
    import runtime_files

    npm = tmp_path / "npm"
    npm.write_text("#!/bin/sh\necho 'no network' >&2\nexit 1\n")
    npm.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(runtime_files.Unavailable, match="no network"):
        runtime_files.fetch(tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("required", ["", "1"])
def test_with_no_npm_the_book_builds_unless_the_runtime_is_required(tmp_path, required):
    shutil.copytree(ROOT / "book/_ext", tmp_path / "book/_ext")  # away from the cache
    (tmp_path / FIRST).parent.mkdir(parents=True)
    shutil.copy(ROOT / f"{FIRST}.ipynb", tmp_path / f"{FIRST}.ipynb")
    (tmp_path / "conf.py").write_text(
        f"import sys; sys.path.append({str(tmp_path / 'book/_ext')!r})\n"
        "extensions, nb_execution_mode = ['myst_nb', 'run_in_page'], 'off'\n"
        f"root_doc, include_patterns = {FIRST!r}, [{FIRST + '.ipynb'!r}]\n"
        "exercises_in_page = ['*']\n"
        "suppress_warnings = ['myst.xref_missing']\n"
    )
    command = [sys.executable, "-m", "sphinx", "-W", tmp_path, tmp_path / "out/html"]
    environment = os.environ | {"PATH": str(tmp_path), "MINIGRAD_REQUIRE_EXTRAS": required}
    build = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "npm is not installed" in build.stdout + build.stderr
    assert bool(build.returncode) == bool(required), build.stderr
    if not required:
        page = (tmp_path / f"out/html/{FIRST}.html").read_text(encoding="utf-8")
        assert "cannot run code" in page and "minigrad lab" in page and "start.js" not in page
