"""`minigrad lab`: give a student a copy of the notebooks, and open it."""

import hashlib
import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from minigrad.course.checking.exercise import notebook_folder
from minigrad.course.commands.handout import handout
from minigrad.errors import require
from minigrad.memory.files import write_whole

EXTENSIONS = Path(__file__).parents[1] / "labextensions"  # the slide show
RECORD = ".handout"  # in a student's folder, the fingerprint of each file that was put there
UNRECORDED = Path(__file__).with_name("unrecorded.txt")  # those of version 0.1.0, which kept none


def run(options: Namespace) -> int:
    """Lay out the folder, say what was done, and open a lesson."""
    folder = options.folder
    lessons = {int(path.name[:2]): path.name for path in notebook_folder().glob("[0-9]*.ipynb")}
    if options.lesson not in lessons:
        raise ValueError(f"there is no lesson {options.lesson}. Choose from {sorted(lessons)}.")
    if folder.is_file() or folder.resolve() == notebook_folder().resolve():
        raise ValueError(f"{folder} is a file, or the course's own folder. Name another.")
    if not options.no_open:
        require("jupyterlab", "course")
    added, renewed, changed = lay_out(folder, options.with_outputs)
    print(f"Files in {folder}: {len(added)} added, {len(renewed)} renewed, and the rest kept.")
    for name in changed:
        print(f"{name} has your changes, so it was not renewed. For a new copy, rename yours.")
    return 0 if options.no_open else open_lab(folder / lessons[options.lesson], options.jupyter)


def lay_out(folder: Path, outputs: bool = False) -> tuple[list[str], list[str], list[str]]:
    """Write the files that `folder` lacks, and renew those that the student has not changed.

    Return the names of both kinds, and of the lessons that are out of date but have been changed.
    """
    (folder / "exercises").mkdir(parents=True, exist_ok=True)
    record = folder / RECORD
    recorded = set(record.read_text().split()) if record.exists() else set()
    known = recorded | set(UNRECORDED.read_text().split())
    with_outputs = handout(outputs=True)
    added: list[str] = []
    renewed: list[str] = []
    changed: list[str] = []
    for name, content in handout(outputs).items():
        path, current = folder / name, {fingerprint(content), fingerprint(with_outputs[name])}
        theirs = path.read_bytes() if path.exists() else b""
        if theirs == content or fingerprint(theirs) in current and not outputs:
            recorded.add(fingerprint(theirs))
        elif content.startswith(theirs) or fingerprint(theirs) in known | current:
            write_whole(path, content)  # theirs is missing, cut short, or as it was handed out
            recorded.add(fingerprint(content))
            (renewed if theirs else added).append(name)
        elif (outputs or not current & recorded) and not name.startswith("exercises/"):
            changed.append(name)
    write_whole(record, "\n".join(sorted(recorded)).encode())
    return added, renewed, changed


def fingerprint(content: bytes) -> str:
    """A hash of what a file says. To run a notebook and save it changes none of that."""
    with suppress(ValueError, LookupError, TypeError):  # it is no notebook
        sources = ["".join(cell["source"]).strip() for cell in json.loads(content)["cells"]]
        content = json.dumps([source for source in sources if source]).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def open_lab(notebook: Path, options: Sequence[str] = ()) -> int:
    """Run JupyterLab on a notebook's folder, with that notebook open, until it is shut down."""
    notebook = notebook.absolute()
    root = f"--ServerApp.root_dir={notebook.parent}"
    slides = f"--LabApp.extra_labextensions_path={EXTENSIONS}"
    command = [sys.executable, "-m", "jupyterlab", root, slides, *options, str(notebook)]
    if os.name == "posix":
        if os.geteuid() == 0:  # as in most containers, where there is no other user to be
            command.append("--allow-root")
        sys.stdout.flush()
        os.execv(sys.executable, command)  # so that Ctrl-C reaches JupyterLab and nothing else
    return subprocess.call(command)
