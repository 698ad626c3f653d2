"""`minigrad lab` on a folder that is there already: what it renews, and what it keeps."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from course_files import BLANKS, ROOT, code, load, save

from minigrad.course.commands import cli, lab
from minigrad.course.commands.handout import handout

FILES, WITH_OUTPUTS = handout(), handout(outputs=True)
LESSON, EXERCISES = "07_recomputation_lab.ipynb", f"exercises/{BLANKS[1].name}"
RELEASED = sorted(Path(__file__).parent.glob("released/*.json"))  # as each release laid it out


@pytest.fixture
def lay_out(tmp_path, capsys):
    def run(*options, status=0):
        assert cli.main(["lab", str(tmp_path), "--no-open", *options]) == status
        return "".join(capsys.readouterr())

    return run


def files(folder):
    found = (path for path in folder.rglob("*") if path.suffix in (".ipynb", ".md"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def run_and_save(path):
    """What Jupyter does to a notebook that is only run, to its end."""
    notebook = load(path)
    notebook["metadata"]["kernelspec"] = {"name": "mine"}
    for each in notebook["cells"]:
        if each["cell_type"] == "code":
            each.update(execution_count=1, outputs=[{"output_type": "stream", "text": "1"}])
    notebook["cells"].append(code(""))
    return save(notebook, path).read_bytes()


def write_in(path):
    notebook = load(path)
    notebook["cells"][0]["source"] += " My note."
    return save(notebook, path).read_bytes()


def test_what_is_missing_is_added_and_no_work_is_touched(lay_out, tmp_path):
    lay_out()
    assert files(tmp_path) == FILES
    (tmp_path / EXERCISES).write_text("my work")
    write_in(tmp_path / LESSON)
    run_and_save(tmp_path / BLANKS[2].name)
    before = files(tmp_path)
    (tmp_path / "exercises" / BLANKS[2].name).unlink()
    said = lay_out()
    assert files(tmp_path) == before
    assert "1 added, 0 renewed" in said and LESSON not in said  # which is not out of date


@pytest.mark.parametrize("old", RELEASED, ids=lambda path: path.stem)
def test_a_released_lesson_is_renewed_unless_it_was_changed(old, lay_out, tmp_path, monkeypatch):
    newer = {LESSON: json.dumps({"cells": [code("new")]}).encode()}
    monkeypatch.setattr(lab, "handout", lambda outputs: newer)
    mine = write_in(save(load(old), tmp_path / LESSON))
    assert f"{LESSON} has your changes" in lay_out()
    assert files(tmp_path) == {LESSON: mine}
    run_and_save(save(load(old), tmp_path / LESSON))
    assert "1 renewed" in lay_out()
    assert files(tmp_path) == newer


def test_today_s_handout_will_be_renewed_in_its_turn(lay_out, tmp_path, monkeypatch):
    lay_out()
    kept = {name: write_in(tmp_path / name) for name in (LESSON, EXERCISES)}
    newer = {name: json.dumps({"cells": [code(repr(name))]}).encode() for name in FILES}
    monkeypatch.setattr(lab, "handout", lambda outputs: newer)
    said = lay_out()
    assert files(tmp_path) == newer | kept
    assert LESSON in said and EXERCISES not in said  # old exercises still work


def test_outputs_can_be_added_later_and_then_stay(lay_out, tmp_path):
    lay_out()
    mine = write_in(tmp_path / LESSON)
    assert f"{LESSON} has your changes" in lay_out("--with-outputs")
    assert files(tmp_path) == WITH_OUTPUTS | {LESSON: mine}
    assert "0 renewed" in lay_out()


@pytest.mark.parametrize("length", [0, 4096])
def test_a_copy_that_was_cut_short_is_made_whole(length, lay_out, tmp_path):
    (tmp_path / LESSON).write_bytes(FILES[LESSON][:length])
    lay_out()
    assert files(tmp_path) == FILES


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of a file")
@pytest.mark.parametrize("how", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_run_that_ends_halfway_through_a_file_leaves_no_half(how, lay_out, tmp_path):
    script = f"""if True:
        import resource, signal, sys
        from minigrad.course.commands.cli import main
        signal.signal(signal.SIGXFSZ, signal.{how})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        sys.exit(main())
    """
    command = [sys.executable, "-B", "-c", script, "lab", tmp_path, "--no-open"]
    assert subprocess.run(command, capture_output=True).returncode
    assert os.listdir(tmp_path) and files(tmp_path).items() <= FILES.items()
    lay_out()
    assert files(tmp_path) == FILES


def test_the_course_s_own_notebooks_are_never_written_to(monkeypatch, capsys):
    monkeypatch.setattr(lab, "lay_out", None)
    assert cli.main(["lab", str(ROOT / "notebooks"), "--no-open", "--with-outputs"]) == 1
    assert "the course's own folder" in capsys.readouterr().err
