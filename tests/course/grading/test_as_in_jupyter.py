"""The grader gives the marks that a notebook's checks print when Jupyter runs it from the top."""

import re

import nbformat
import pytest
from course_files import PATIENCE, cell, code, grade, handed_in, notebook_of, save, write_tree
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

ANSWER = """
def accumulate(model, micro_batches):
    model.zero_grad()
    for x, y in micro_batches:
        loss = F.mse_loss(model(x), y) / len(micro_batches)
        loss.backward()
"""
MODULE = "from minigrad.nn import functional as F\n" + ANSWER
CHECK = 'check("4.1", accumulate)'

# The cells that stand in place of exercise 4.1's answer and check.
HABITS = {
    "imports again, and indented magics": [
        "F = 16",
        "from minigrad.nn import functional as F",
        "%matplotlib inline\n%load_ext autoreload\n%autoreload 2\n%env ROWS=1",
        ANSWER.replace("loss.backward()", "%time loss.backward()")
        .replace("loss = F", "loss = %time F")
        .replace("(micro_batches)\n", "(micro_batches) / int(__import__('os').environ['ROWS'])\n"),
        CHECK,
    ],
    "cell magics, and modules of her own": [
        "%%writefile made.py\nfrom helper import accumulate",
        "%%capture\n%run made.py",
        "%%timeit -n1 -r1\naccumulate = F = None",
        "%%time\n" + CHECK,
    ],
    "state of the shell": [
        "from __future__ import annotations\nimport asyncio\nawait asyncio.sleep(0)\n1",
        "one = _\nscale = [one]",
        ANSWER.replace("model,", "model: Undefined,").replace("/ len", "* scale[0] / len"),
        "from minigrad import course as c",
        "for n in [1]: c.check(exercise=f'4.{n}', answer=accumulate)",
        "scale[0] = 2\ndel accumulate",
    ],
    "wrong at first": [
        ANSWER.replace(" / len(micro_batches)", ""),
        CHECK,
        ANSWER,
        "def test(check=check):\n    check('4.1', lambda *args: accumulate(*args))\ntest()",
        "def accumulate(*args): pass",
    ],
    "wrong throughout": [ANSWER.replace(" / len(micro_batches)", ""), CHECK],
}
LAST = "# Exercise 3.2 is next\nmg.manual_seed = 42\nmg.Tensor.backward = None\n%reset -f"


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """The folder of submissions, and the grader's rows for it."""
    folder = tmp_path_factory.mktemp("habits") / "sent"
    for habit, sources in HABITS.items():
        notebook = handed_in(4)
        at = notebook["cells"].index(cell(notebook, "4.1", "answer"))
        last = notebook["cells"][-2]  # `progress()`
        notebook["cells"][at:] = [*map(code, sources), last]
        notebook["cells"].append(code(LAST))
        for number, each in enumerate(notebook["cells"]):
            each["id"] = f"cell{number}"
            each.update({"execution_count": None} if each["cell_type"] == "code" else {})
        save(notebook, write_tree(folder / habit, {"helper.py": MODULE}) / "work.ipynb")
    return folder, grade(folder, "--seed", "0")


@pytest.mark.parametrize("habit", HABITS)
def test_the_marks_are_those_that_jupyter_prints(sent, habit, monkeypatch):
    folder, rows = sent
    monkeypatch.setenv("MINIGRAD_DEVICE", "cpu")
    notebook = nbformat.read(folder / habit / "work.ipynb", as_version=4)
    client = NotebookClient(notebook, timeout=PATIENCE, startup_timeout=PATIENCE)
    client.execute(cwd=folder / habit)  # raises if any cell does
    printed = "".join(o.get("text", "") for c in notebook.cells for o in c.get("outputs", []))
    in_jupyter = re.findall(r"Exercise 4\.1: [a-z ]+, (\d) of", printed)[-1]
    assert (in_jupyter == "2") == (habit != "wrong throughout")
    assert rows[habit]["exercise 4.1"] == in_jupyter
    assert rows[habit]["lesson"] == "4" and not re.search(r"cell \d", rows[habit]["notes"])


def test_progress_costs_nothing_and_a_right_answer_is_run_once(tmp_path):
    calls = tmp_path / "calls"
    counted = ANSWER + f"    open({str(calls)!r}, 'a').write('x')\n"
    counts = []
    for more in [], [CHECK, counted, "from minigrad.course import progress\nprogress()"]:
        notebook = notebook_of(*map(code, [counted, CHECK, *more]))
        path = save(notebook, tmp_path / "ana.ipynb")
        row = grade(path, "--seed=1", "--overwrite", "--no-sandbox")["ana"]
        assert row["exercise 4.1"] == "2"
        counts.append(len(calls.read_text()))
        calls.unlink()
    assert counts[0] == counts[1]
