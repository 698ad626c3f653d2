"""Start a kernel, a Python process of its own for one notebook, and follow it to its end.

It keeps a journal in a file, a line for each step. So whatever becomes of the kernel, the marks so
far are known, and so is the step that it did not survive, which the next kernel skips. A step that
overruns its time is ended in the same way, so no `except` can keep it going.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import TextIO

from pathvalidate import sanitize_filename

from minigrad.course.grading import sandbox
from minigrad.course.grading.inside import Job
from minigrad.course.grading.submissions import Submission

ENVIRONMENT = {
    "MINIGRAD_DEVICE": "cpu",
    "MPLBACKEND": "Agg",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONIOENCODING": "utf-8:replace",
}
PROGRAM = "import sys; from minigrad.course.grading.inside import main; main(*sys.argv[1:])"
START = 120  # seconds for a kernel to start, and to get from one step to the next


def run(job: Job, submission: Submission, sandboxed: bool, stop: threading.Event) -> list | None:
    """Run a job among copies of the student's files, and note in it what is found.

    Return what the kernel says at its end, or None if it was lost. Setting `stop` ends it.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        (folder / "job").write_text(json.dumps(asdict(job)), encoding="utf-8")
        python = sandbox.python(folder) if sandboxed else [sys.executable]
        variables = sandbox.environment(folder) if sandboxed else os.environ
        # Both are opened now, since the student's code could put other files in their places.
        with open(folder / "journal", "w+") as journal, open(folder / "log", "w+b") as log:
            process = subprocess.Popen(
                # -P: the student's files may not stand in for the grader's modules
                [*python, "-P", "-c", PROGRAM, folder / "job", folder / "journal"],
                cwd=_lay_out(submission, folder / "work"),
                env={**variables, **ENVIRONMENT, "IPYTHONDIR": name},
                stdin=subprocess.PIPE,  # the kernel ends itself when this closes
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )
            try:
                ending = _follow(process, job, journal, stop)
            finally:
                _kill(process)
            if job.starts == 3:  # the machine may have been short of memory, once or twice
                log.seek(0)
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise OSError(f"no kernel would start, in 3 tries: {said}")
        return ending


def _lay_out(submission: Submission, root: Path) -> Path:
    """Copy what was sent into `root`, but for notebooks. Return the notebook's folder there."""
    places = {
        file: root.joinpath(*(sanitize_filename(name.rstrip("."), "_") or "_" for name in parts))
        for file, parts in submission.sent.items()
    }
    folder = places[submission.file].parent
    folder.mkdir(parents=True)
    for file, place in places.items():
        if file.path and not file.is_notebook:
            with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):  # names clash
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.path, place)
    return folder


def _follow(
    process: subprocess.Popen, job: Job, journal: TextIO, stop: threading.Event
) -> list | None:
    left = {"": float(START)}  # seconds, for each step that is running
    cost = {"": 0}  # to the notebook's own time, if the step hangs
    text, step, since = "", "", monotonic()
    while not stop.wait(0.05):
        has_ended, now = process.poll() is not None, monotonic()
        *lines, text = (text + journal.read()).split("\n")
        left[step] -= now - since
        since = now
        for event in map(json.loads, lines):
            match event:
                case ["step", name, seconds, is_own]:
                    left[name], cost[name] = seconds, seconds if is_own else 0
                case ["done", name]:
                    del left[name]
                case ["mark", id, [str(status), int(points), said]]:  # it may have been forged
                    job.marks[id] = status, points, list(map(str, said))
                case ["end", *ending]:
                    return ending
        *_, step = left
        if has_ended or left[step] < 0:
            job.lost[step] = "crashed" if has_ended else "hung"
            job.spent += 0 if has_ended else cost[step]
            job.starts += step == ""
            return None
    raise CancelledError


def _kill(process: subprocess.Popen) -> None:
    """End a kernel, and whatever it has started."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.communicate()
