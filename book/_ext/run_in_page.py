"""Lets a reader solve the exercises, and run code of their own, in the page.

This puts the runtime on the site, and tells each page's script (`_static/run/`) where it is.
"""

from __future__ import annotations

import io
import json
import os
import re
import shutil
import zipfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import runtime_files
from sphinx.application import Sphinx
from sphinx.errors import ExtensionError
from sphinx.util import logging

import minigrad
from minigrad.course.checking.exercise import find

PLAYGROUND = "book/playground"
EXERCISES = "notebooks/exercises/"
LEFT_OUT = "pytorch/", "viz/", "course/commands/", "course/grading/"  # they need other packages
# The large files, which the progress bar counts.
DOWNLOADS = "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip", "numpy.zip"

runtime: dict[str, Any] = {}  # where its files are, from `_static`; empty if it could not be had


def package() -> bytes:
    """minigrad's code and tables as a zip, the same bytes each time. No notebook is among them."""
    root, content = Path(minigrad.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted([*root.rglob("*.py"), *root.rglob("*.toml")]):
            if not (name := path.relative_to(root).as_posix()).startswith(LEFT_OUT):
                entry = zipfile.ZipInfo(f"minigrad/{name}")
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def add_runtime(app: Sphinx) -> None:
    runtime.clear()
    if app.builder.format != "html":
        return
    top = Path(app.outdir, "_static", "runtime")
    shutil.rmtree(top, ignore_errors=True)
    try:
        source = runtime_files.fetch()
    except runtime_files.Unavailable as error:
        if os.environ.get("MINIGRAD_REQUIRE_EXTRAS"):
            raise ExtensionError(f"The runtime for the pages is required, but: {error}") from None
        # Not a warning, which would fail the build.
        logging.getLogger(__name__).info(f"No page of this site will run code, because: {error}")
        return
    folder = Path(shutil.copytree(source, top / source.name))
    shutil.move(folder / "LICENSES.txt", top)
    code = package()
    ours = folder / f"minigrad-{runtime_files.digest(code)}.zip"
    ours.write_bytes(code)
    sizes = {name: (folder / name).stat().st_size for name in (*DOWNLOADS, ours.name)}
    runtime.update(folder=f"runtime/{folder.name}/", sizes=sizes, packages=["numpy.zip", ours.name])


def can_run(page: str, patterns: list[str]) -> bool:
    """Whether this page's code runs in the browser. `patterns` is `exercises_in_page`."""
    return page == PLAYGROUND or any(fnmatch(page, EXERCISES + each) for each in patterns)


def pages_to_rewrite(app: Sphinx, env: Any) -> list[str]:
    """A page names the runtime's files, which may have changed although the page has not."""
    return [page for page in env.found_docs if can_run(page, app.config.exercises_in_page)]


def add_to_page(app: Sphinx, page: str, template: str, context: dict[str, Any], _: Any) -> None:
    if page != PLAYGROUND and not page.startswith(EXERCISES):
        return
    app.add_css_file("run/run.css")
    if not can_run(page, app.config.exercises_in_page):
        reason = "These exercises do not run in the page."
    elif not runtime:
        reason = "This copy of the site was built without Python, so it cannot run code."
    else:
        reason = "<noscript>This page needs JavaScript to run code.</noscript>"
        add_script(app, page)
    panel = (
        f'<div class="run-panel"><p class="run-locally"><span>{reason}</span> To run this on your '
        f'own machine, <a href="{context["pathto"]("book/install")}">install minigrad</a> and '
        "start <code>minigrad lab</code>.</p></div>"
    )
    context["body"] = context["body"].replace("</h1>", "</h1>" + panel, 1)


def add_script(app: Sphinx, page: str) -> None:
    data: dict[str, Any] = {"runtime": runtime}
    if page != PLAYGROUND:  # from the file, since the page's source may have gained the solutions
        path = Path(app.srcdir, page + ".ipynb")
        text = path.read_text(encoding="utf-8")
        hints = {id: find(id).hints for id in re.findall(r'check\(\\"([\d.]+)', text)}
        data |= {"name": path.name, "notebook": json.loads(text), "hints": hints}
    body = json.dumps(data).replace("<", "\\u003c")  # so that no text can end the script
    app.add_js_file(None, body=body, type="application/json", id="run-data")
    app.add_js_file("run/start.js", loading_method="defer")


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_config_value("exercises_in_page", [], "html")
    app.connect("builder-inited", add_runtime)
    app.connect("env-updated", pages_to_rewrite)
    app.connect("html-page-context", add_to_page)
    return {"parallel_read_safe": True}
