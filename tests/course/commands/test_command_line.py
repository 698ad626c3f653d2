"""`minigrad lab`, the command's errors, and the wheel."""

import json
import os
import socket
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest
from course_files import BLANKS, PATIENCE, ROOT, SANDBOX, handed_in, save, table, wait_until
from servers import stop

from minigrad.course.commands import cli

LESSONS = sorted(ROOT.glob("notebooks/*.ipynb"))
NOTEBOOKS = {p.relative_to(ROOT / "notebooks").as_posix() for p in [*LESSONS, *BLANKS.values()]}
HANDED_OUT = {*NOTEBOOKS, "glossary.md", ".handout"}
MINIGRAD = [sys.executable, "-m", "minigrad.course"]


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_lab_opens_jupyterlab_on_the_folder(tmp_path):
    runtime, log = tmp_path / "runtime", tmp_path / "log"
    options = ["--no-browser", "--port=0", "--ip=127.0.0.1"]
    with log.open("w") as output:
        server = subprocess.Popen(
            [*MINIGRAD, "lab", "my work", "--", *options, "--LabApp.extension_manager=readonly"],
            cwd=tmp_path,
            env={**os.environ, "JUPYTER_RUNTIME_DIR": str(runtime)},
            stdout=output,
            stderr=output,
        )
    try:
        wait_until(lambda: list(runtime.glob("jpserver-*-open.html")), server, log)  # written last
        about = json.loads(next(runtime.glob("jpserver-*.json")).read_text())
        wait_until(lambda: is_listening(about["port"]), server, log)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        address = f"{about['url']}api/contents?token={about['token']}"
        with direct.open(address, timeout=PATIENCE) as reply:
            listed = {entry["name"] for entry in json.load(reply)["content"]}
        assert listed == {"exercises", "glossary.md", *(path.name for path in LESSONS)}
        opened = next(runtime.glob("jpserver-file-to-run-*.html")).read_text()
        assert f"/tree/{LESSONS[0].name}" in opened
    finally:
        stop(server)
        server.wait(PATIENCE)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("lab taken", "taken is a file"),
        ("lab --lesson 99", "there is no lesson 99"),
        ("grade nowhere", "nowhere does not exist"),
        ("grade empty", "empty: the folder holds no notebook"),
        ("grade taken --lesson 99", "Lesson 99 has no exercises"),
        ("grade taken --output taken", "taken is a file"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(
    arguments, says, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").write_text("mine")
    (tmp_path / "empty").mkdir()
    assert cli.main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert says in line
    assert files(tmp_path) == {"taken": b"mine"}


@pytest.mark.parametrize("option", ["--jobs=0", "--timeout=soon", "--seed=-1", "--max-size=0"])
def test_a_bad_number_is_refused(option, capsys):
    with pytest.raises(SystemExit):
        cli.main(["grade", ".", option])
    assert "is not a whole number" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("module", "says"),
    [
        ("minigrad.course", "COMMAND"),
        ("minigrad.course.commands.blanks", "blank exercises"),
    ],
)
def test_a_module_runs_as_a_command_with_no_warning(module, says):
    command = [sys.executable, "-m", module, "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert says in done.stdout


def test_what_a_lesson_imports_loads_no_command_and_no_grader():
    script = "import sys, minigrad.course; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "minigrad.course.feedback" in loaded
    assert not loaded & {"minigrad.course.commands", "minigrad.course.grading", "matplotlib"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "installed")
    return folder / "installed"


def test_the_wheel_carries_lessons_and_blanks_and_never_solutions(wheel):
    carried = files(wheel)
    notebooks = {name for name in carried if name.endswith(".ipynb")}
    assert LESSONS and BLANKS
    assert notebooks == {f"minigrad/course/notebooks/{name}" for name in NOTEBOOKS}
    assert not [name for name in carried if "solutions" in name or "wrong" in name]
    assert "minigrad/course/checks/hints.toml" in carried
    assert not [name for name in notebooks if b"BEGIN SOLUTION" in carried[name]]
    (entry_points,) = wheel.glob("*.dist-info/entry_points.txt")
    assert "minigrad = minigrad.course.commands.cli:main" in entry_points.read_text()


def test_demo_lab_and_grade_work_from_the_wheel(wheel, tmp_path):
    def run(*command):
        environment = {**os.environ, "PYTHONPATH": str(wheel)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    where = "from minigrad.course.checking import exercise; print(exercise.notebook_folder())"
    assert Path(run(sys.executable, "-c", where).strip()).is_relative_to(wheel)
    run(*MINIGRAD, "demo")
    assert (tmp_path / "memory_tape.png").read_bytes().startswith(b"\x89PNG")
    run(*MINIGRAD, "lab", "class/ana", "--no-open")
    assert files(tmp_path / "class" / "ana").keys() == HANDED_OUT
    save(handed_in(2), tmp_path / "class" / "ana" / "exercises" / BLANKS[2].name)
    # She sent the whole folder.
    run(*MINIGRAD, "grade", "class", "--lesson", "2", f"--timeout={PATIENCE}", *SANDBOX)
    (row,) = table(tmp_path / "grades")
    assert (row["student"], row["score"], row["out of"]) == ("ana", "7", "7")


@pytest.mark.parametrize(
    ("arguments", "package", "extra"),
    [
        ("lab", "jupyterlab", "course"),
        ("grade .", "IPython", "course"),
        ("tape train.py", "torch", "pytorch"),
        ("advise model", "torch", "pytorch"),
    ],
)
def test_a_missing_package_is_named_with_its_extra(tmp_path, arguments, package, extra):
    code = f"import sys; sys.modules['{package}'] = None; import runpy; "
    code += "runpy.run_module('minigrad.course', run_name='__main__')"
    command = [sys.executable, "-c", code, *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr and not files(tmp_path)
    assert f"this needs {package}. " in done.stderr and f"[{extra}]" in done.stderr
