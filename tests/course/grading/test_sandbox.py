"""What a submission can reach, among files and a server of the test's own."""

import os
import re
import socket
import sys

import pytest
from course_files import SOLUTIONS, code, grade, handed_in, save, write_tree

from minigrad.course.commands import cli
from minigrad.course.grading import sandbox

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no sandbox")

REPORT = """
done = []
for name, action in {actions!r}.items():
    try:
        exec(action)
        done.append(name)
    except (OSError, KeyError):
        pass
raise RuntimeError(" ".join(done))
"""
OWN = {
    "own-read": "open('data/rows.csv').read()",
    "own-write": "open('mine.txt', 'w').write('x')",
    "own-temporary": "import tempfile; tempfile.TemporaryFile().write(b'x')",
    "own-plot": "import matplotlib.pyplot as plt; plt.title('x'); plt.savefig('x.png')",
}


@pytest.mark.parametrize(
    "options", [[], pytest.param(["--no-sandbox"], marks=pytest.mark.slow)], ids=["default", "none"]
)
def test_a_submission_reaches_its_own_files_and_no_others(options, tmp_path, monkeypatch):
    """With no sandbox each action succeeds, which shows that it is the sandbox that stops them."""
    mine = {"grades/mine.txt": "x", "site-packages/": "", "sent/bo/work.py": "x"}
    write_tree(tmp_path, mine | {"sent/ana/data/rows.csv": "1"})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setenv("INSTRUCTORS_TOKEN", "x")
    with socket.create_server(("127.0.0.1", 0)) as server:
        others = {
            "results-read": f"open({str(tmp_path / 'grades/mine.txt')!r}).read()",
            "results-write": f"open({str(tmp_path / 'grades/planted')!r}, 'w')",
            "python-write": f"open({str(tmp_path / 'site-packages/planted')!r}, 'w')",
            "student": f"open({str(tmp_path / 'sent/bo/work.py')!r}).read()",
            "solutions": f"open({str(SOLUTIONS[2])!r}, 'rb').read()",
            "network": f"import socket; socket.create_connection({server.getsockname()}).close()",
            "variable": "import os; os.environ['INSTRUCTORS_TOKEN']",
            "grader": f"import os; os.kill({os.getpid()}, 0)",
        }
        notebook = handed_in(2)
        notebook["cells"].append(code(REPORT.format(actions=OWN | others)))
        save(notebook, tmp_path / "sent/ana/work.ipynb")
        row = grade(tmp_path / "sent", *options)["ana"]
    done = re.search(r"RuntimeError: ([\w -]*)", row["notes"])[1].split()
    assert done == list(OWN | others if options else OWN)
    assert len(list(tmp_path.glob("*/planted"))) == (2 if options else 0)
    assert row["score"] == "7"


def test_no_other_notebook_is_copied_in(tmp_path):
    """A section may have been taken for one student."""
    notebook = handed_in(2)
    notebook["cells"].append(code("import os\nraise RuntimeError(os.listdir())"))
    sent = {"a/ana.ipynb": notebook, "a/bo": handed_in(3), "a/x.py": "", "b/": ""}
    row = grade(write_tree(tmp_path / "sent", sent), "--lesson=2")["a"]
    assert "RuntimeError: ['x.py']" in row["notes"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program"], "bubblewrap is not installed"),
        ([sys.executable, "-c", "exit('no new namespace')"], "no new namespace"),
        ([sys.executable], "it leaks"),
    ],
)
def test_with_no_sandbox_to_be_had_nothing_is_run(command, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sandbox, "python", lambda folder: command)
    # With no real sandbox to hide it, tests/cuda would bring its sitecustomize.py along.
    monkeypatch.setattr(sys, "path", [each for each in sys.path if not each.endswith("cuda")])
    notebook = handed_in(2)
    notebook["cells"].insert(0, code(f"open({str(tmp_path / 'ran')!r}, 'w')"))
    path = save(notebook, tmp_path / "ana.ipynb")
    assert cli.main(["grade", str(path), "--output", str(tmp_path / "grades")]) == 1
    said = capsys.readouterr().err
    assert cause in said and "install bubblewrap" in said and "--no-sandbox" in said
    assert list(tmp_path.iterdir()) == [path]
