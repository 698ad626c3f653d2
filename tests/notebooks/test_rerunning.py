"""After Run All, in a real kernel: any one cell can run again, and a reader's changes are safe."""

import functools
from contextlib import ExitStack
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only]
FOLDER = Path(__file__).parents[2] / "notebooks"
BAD_VALUES = {  # first lines for each lesson's "Try it" cell, and a word of the message
    "01": (["lr, batch = 0.1, 0", "lr, batch = 0.1, 2000", "lr, batch = 0.1, 2.5"], "1 to 1,280"),
    "03": (["batch, side, like = 0, 224, 'cpu'", "batch, side, like = 8, 0.5, 'cpu'"], "whole"),
    "04": (["k, lr = 3, 0.5", "k, lr = 0, 0.5", "k, lr = 128, 0.5"], "divide the batch"),
    "05": ([f"layers, segments = {pair}" for pair in ("4, 0", "4, 9", "0, 1", "4, 1.5")], "cut"),
}


class Lesson:
    """A lesson whose cells have all run. Each later `run` starts from the variables they left."""

    def __init__(self, client):
        self.client = client
        self.cells = [cell for cell in client.nb.cells if cell.cell_type == "code"]
        self.outputs = [self.execute(cell.source) for cell in self.cells]
        self.execute("_after_run_all = {k: v for k, v in globals().items() if k[0] != '_'}")

    def execute(self, source):
        cell = nbformat.v4.new_code_cell(source)
        self.client.nb.cells.append(cell)
        self.client.execute_cell(cell, len(self.client.nb.cells) - 1)
        return [
            {k: v for k, v in output.items() if k != "execution_count"} for output in cell.outputs
        ]

    def run(self, source):
        self.execute("globals().update(_after_run_all)")
        return self.execute(source)


@pytest.fixture(scope="module")
def after_run_all(tmp_path_factory):
    """From a lesson's number to its `Lesson`. Each is run once, for all the tests."""

    @functools.cache
    def start(number):
        notebook = nbformat.read(next(FOLDER.glob(f"{number}_*.ipynb")), as_version=4)
        options = {"allow_errors": True, "coalesce_streams": True, "startup_timeout": 600}
        client = NotebookClient(notebook, timeout=600, **options)
        kernels.enter_context(client.setup_kernel())
        return Lesson(client)

    with pytest.MonkeyPatch.context() as patch, ExitStack() as kernels:
        patch.setenv("MINIGRAD_DEVICE", "cpu")
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        yield start


@pytest.mark.parametrize("number", ["01", "02", "03", "04", "05"])
def test_any_one_cell_gives_the_same_output_again_or_says_why_not(after_run_all, number):
    lesson = after_run_all(number)
    everything = lesson.client.nb.cells
    for cell, first in zip(lesson.cells, lesson.outputs):
        assert not [output for output in first if output["output_type"] == "error"], cell.source
        tags = cell.metadata.get("tags", [])
        if "nbval-ignore-output" in tags and "view(" not in cell.source:
            assert "from run to run" in everything[everything.index(cell) + 1].source
        else:
            assert lesson.run(cell.source) == first, cell.source


@pytest.mark.parametrize("number", BAD_VALUES)
def test_a_value_that_cannot_be_tried_gets_a_plain_message(after_run_all, number):
    lesson = after_run_all(number)
    (cell,) = [cell for cell in lesson.cells if "try" in cell.metadata.get("tags", [])]
    lines, words = BAD_VALUES[number]
    for line in lines:
        (error,) = lesson.run("\n".join([line, *cell.source.splitlines()[1:]]))
        assert error["ename"] == "ValueError" and words in error["evalue"]


def test_a_kept_loss_is_named_and_deleting_it_brings_the_numbers_back(after_run_all):
    lesson = after_run_all("03")
    (place,) = [i for i, cell in enumerate(lesson.cells) if "tape.plot(" in cell.source]
    source = lesson.cells[place].source
    lesson.run("loss = Layer()(digits.batch(1024)[0]).sum()")
    assert any("`del loss`" in output.get("text", "") for output in lesson.run(source))
    lesson.run("del loss")
    assert lesson.run(source) == lesson.outputs[place]
