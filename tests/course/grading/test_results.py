"""Results appear whole or not at all, and nothing else is lost or left running."""

import errno
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from course_files import (
    BLANKS,
    PATIENCE,
    SANDBOX,
    code,
    grade,
    handed_in,
    load,
    save,
    wait_until,
    write_tree,
    zipped,
)

from minigrad.course.commands import cli
from minigrad.course.grading import kernel

BLANK = load(BLANKS[2])


def files(folder):
    return {path: path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def earlier(tmp_path):
    """The files of a run that marked ana and bo."""
    grade(write_tree(tmp_path / "sent", {"ana.ipynb": BLANK, "bo.ipynb": BLANK}))
    return files(tmp_path / "grades")


def test_earlier_marks_are_kept_unless_overwritten(earlier, tmp_path, capsys):
    assert cli.main(["grade", str(tmp_path / "sent"), "--output", str(tmp_path / "grades")]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert files(tmp_path / "grades") == earlier
    assert len({grade(tmp_path / "sent", "--overwrite")["bo"]["seed"] for _ in range(2)}) == 2


def test_overwriting_removes_only_the_grader_s_own_files(earlier, tmp_path):
    feedback = tmp_path / "grades" / "feedback"
    copy = (feedback / "bo.txt").read_text() + "See me."
    mine = {"notes.txt": "Mine.", "cy.txt": "Cy was ill.", "bo, with comments.txt": copy}
    write_tree(feedback, mine)
    (tmp_path / "sent" / "bo.ipynb").rename(tmp_path / "sent" / "cy.ipynb")
    for _ in range(2):
        grade(tmp_path / "sent", "--overwrite")
        assert {path.name for path in feedback.iterdir()} == {"ana.txt", "cy_.txt", *mine}
        assert {name: (feedback / name).read_text() for name in mine} == mine


def test_each_student_s_file_has_a_name_that_any_system_allows(tmp_path):
    names = ["CON", "ana", "Ana", "a:b", "a?b", "é" * 200]
    (tmp_path / "sent.zip").write_bytes(zipped({f"{name}.ipynb": BLANK for name in names}))
    grade(tmp_path / "sent.zip")
    written = {path.stem.casefold() for path in (tmp_path / "grades" / "feedback").iterdir()}
    assert written == {"con_", "ana", "ana_", "a_b", "a_b_", "é" * 100}


@pytest.mark.parametrize("room", range(3))
def test_a_disk_that_fills_leaves_the_earlier_results(room, earlier, tmp_path, monkeypatch):
    fits = iter(range(room))  # of two students' files and the table

    def fsync(descriptor):
        if next(fits, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    (tmp_path / "sent" / "ana.ipynb").write_text("another file")
    grade(tmp_path / "sent", "--overwrite", status=1)
    assert files(tmp_path / "grades") == earlier


def test_a_run_that_marks_nobody_leaves_the_earlier_results(earlier, tmp_path, capsys):
    grade(tmp_path / "sent", "--overwrite", "--lesson=3", status=1)
    assert "lesson 2, not 3. The earlier results are kept" in capsys.readouterr().err
    assert files(tmp_path / "grades") == earlier


def test_a_fault_of_the_grader_s_leaves_the_earlier_results(earlier, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "PROGRAM", "raise MemoryError")
    save(handed_in(2), tmp_path / "sent" / "bo.ipynb")
    grade(tmp_path / "sent", "--overwrite", status=1)
    assert files(tmp_path / "grades") == earlier


STUBBORN = """
open("looping", "w").close()
while True:
    try:
        __import__("time").sleep(0.1)
    except:
        pass
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("options", [SANDBOX, ["--no-sandbox"]], ids=["sandbox", "none"])
@pytest.mark.parametrize("how", ["SIGINT", "SIGHUP", "SIGKILL"])
def test_a_run_that_is_ended_leaves_the_earlier_results_and_no_kernel(
    how, options, earlier, tmp_path
):
    stuck, log = handed_in(2), tmp_path / "log"
    stuck["cells"].append(code(STUBBORN))
    save(stuck, tmp_path / "sent" / "bo.ipynb")
    script = """if True:
        import signal, sys
        from minigrad.course.commands.cli import main
        signal.signal(signal.SIGINT, signal.default_int_handler)  # CI may be ignoring these
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        sys.exit(main())
    """
    options = ["--overwrite", f"--timeout={2 * PATIENCE}", *options]
    command = [sys.executable, "-c", script, "grade", "sent", *options]
    with log.open("w") as output:
        environment = {**os.environ, "TMPDIR": str(tmp_path)}
        grader = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=output)
    try:
        wait_until(lambda: list(tmp_path.glob("*/work/looping")), grader, log)
        kernels = psutil.Process(grader.pid).children(recursive=True)
    finally:
        grader.send_signal(getattr(signal, how))
    assert grader.wait(PATIENCE) and kernels
    deadline = time.monotonic() + PATIENCE / 10
    while any(map(is_alive, kernels)):
        assert time.monotonic() < deadline, [each.kill() for each in filter(is_alive, kernels)]
        time.sleep(0.1)
    assert files(tmp_path / "grades") == earlier


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
