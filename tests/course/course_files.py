"""The course's notebooks and known answers, as the tests in and below this folder need them."""

import csv
import io
import json
import linecache
import sys
import time
import tomllib
import zipfile
from pathlib import Path

from minigrad.course.commands import cli

ROOT = Path(__file__).parents[2]
SOLUTIONS = {int(p.name[:2]): p for p in sorted(ROOT.glob("notebooks/solutions/*.ipynb"))}
BLANKS = {int(p.name[:2]): p for p in sorted(ROOT.glob("notebooks/exercises/*.ipynb"))}
PATIENCE = 600  # seconds: enough for any busy machine, so that only a hang reaches it
SANDBOX = ["--no-sandbox"] if sys.platform == "win32" else []  # which has none


def wait_until(is_ready, process, log):
    """Wait for `is_ready()`. If the process ends or hangs first, fail and show its log file."""
    deadline = time.monotonic() + PATIENCE
    while not is_ready():
        assert process.poll() is None and time.monotonic() < deadline, log.read_bytes()
        time.sleep(0.1)


def label(id):
    """A test's id for a lesson or an exercise, so that `-k lesson04` selects it."""
    lesson, _, number = str(id).partition(".")
    return f"lesson{int(lesson):02}" + (f".{number}" if number else "")


def load(path):
    """A notebook as plain data, with each cell's source as one string."""
    notebook = json.loads(path.read_text(encoding="utf-8"))
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])
    return notebook


def save(notebook, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False), encoding="utf-8")
    return path


def as_bytes(content):
    """A file's content, given as bytes, as text or as a notebook."""
    text = json.dumps(content, indent=1) if isinstance(content, dict) else content
    return text.encode() if isinstance(text, str) else text


def write_tree(folder, files):
    """Write files by their paths. A path that ends in a slash is an empty folder."""
    for name, content in files.items():
        (folder / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            (folder / name).write_bytes(as_bytes(content))
    return folder


def zipped(files):
    """The same files as the bytes of a zip."""
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, as_bytes(content))
    return data.getvalue()


def code(source):
    return {"cell_type": "code", "metadata": {}, "source": source, "outputs": []}


def notebook_of(*cells):
    return {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": list(cells)}


def cell(notebook, id, role):
    """The "answer" or "check" cell of an exercise."""
    name = f"ex{id.replace('.', '_')}-{role}"
    (found,) = (c for c in notebook["cells"] if c.get("id") == name)
    return found


def known(kind):
    """The "wrong" or "right" answers in checks/wrong/*.toml."""
    files = sorted(Path(__file__).parent.glob("checks/wrong/*.toml"))
    return [a for f in files for a in tomllib.loads(f.read_text(encoding="utf-8")).get(kind, [])]


def edit(notebook, change):
    """Make the change that a known answer describes."""
    own = cell(notebook, change["exercise"], "answer")
    if "code" in change:
        own["source"] = change["code"]
    else:
        assert change["old"] in own["source"], "the solution no longer has the text to replace"
        own["source"] = own["source"].replace(change["old"], change["new"])


def answer(exercise, notebooks=SOLUTIONS, change=None):
    """An exercise's answer, after a change. As in Jupyter, its source can be looked up."""
    notebook = load(notebooks[int(exercise.id.split(".")[0])])
    if change:
        edit(notebook, change)
    namespace = {"__name__": "__main__"}
    for each in notebook["cells"]:
        if each["id"].endswith(("-given", "-answer")) and each["id"] != "end-given":
            name, source = f"<{each['id']}>", each["source"]
            linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
            exec(compile(source, name, "exec"), namespace)
    return namespace[exercise.answer]


def handed_in(lesson):
    """What a student with every answer right would send: the blank copy, filled in."""
    notebook = load(BLANKS[lesson])
    for theirs, solved in zip(notebook["cells"], load(SOLUTIONS[lesson])["cells"]):
        lines = solved["source"].splitlines(keepends=True)
        theirs["source"] = "".join(line for line in lines if " SOLUTION" not in line)
    return notebook


def table(output):
    """The rows of the CSV that `minigrad grade` wrote."""
    with (output / "grades.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def grade(sent, *options, status=0):
    """Run `minigrad grade`, with the results beside what was sent. Return the rows by student."""
    output = sent.parent / "grades"
    command = ["grade", str(sent), "--output", str(output), f"--timeout={PATIENCE}", *options]
    assert cli.main(command + SANDBOX) == status
    return {row["student"]: row for row in table(output)}
