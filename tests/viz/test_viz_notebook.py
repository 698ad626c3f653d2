"""In a real kernel, what a cell leaves behind must not silently change what others measure."""

import re
import traceback

import pytest

import minigrad as mg

SETUP = """
import minigrad as mg
from minigrad import nn, viz

def fail(mistake):
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU())
    hidden = model(mg.ones(1024, 64))
    def step():
        mistake(model, hidden)
    step()

def interrupt(model, hidden):
    raise KeyboardInterrupt

def chained(model, hidden):
    try:
        fail(lambda model, hidden: hidden @ hidden)
    except mg.ShapeError as error:
        raise ValueError("the step failed") from error

def too_large(model, hidden):
    with mg.memory_limit(rise="1 KiB"):
        model(hidden)
"""
MISTAKES = {
    "ShapeError": "lambda model, hidden: hidden @ hidden",
    "AttributeError": "lambda model, hidden: hidden.no_such_method()",
    "KeyboardInterrupt": "interrupt",
    "ValueError": "chained",
    "OutOfMemoryError": "too_large",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a cell, and gives what it printed and the error that it showed, if any."""
    manager = pytest.importorskip("jupyter_client.manager")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        kernel, client = manager.start_new_kernel(startup_timeout=600)

    def run(code, typed=()):
        messages, lines = [], iter(typed)
        client.execute_interactive(
            code,
            output_hook=lambda message: messages.append(message["content"]),
            stdin_hook=lambda message: client.input(next(lines)),
            allow_stdin=True,
            stop_on_error=False,
            timeout=600,
        )
        errors = [message for message in messages if "ename" in message]
        return "".join(message.get("text", "") for message in messages), *(errors or [None])

    assert run(SETUP) == ("", None)
    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


@pytest.mark.parametrize("name", MISTAKES)
def test_the_next_cell_counts_nothing_of_a_failed_one(run, name):
    assert run(f"fail({MISTAKES[name]})")[1]["ename"] == name
    assert run("print(mg.memory_allocated())") == ("0\n", None)


def test_the_debugger_still_sees_the_failed_frames(run):
    run("fail(interrupt)")
    printed, _ = run("%debug", typed=["p hidden.shape", "q"])
    assert "(1024, 64)" in printed
    assert run("print(mg.memory_allocated())") == ("0\n", None)


MEASURE = "with mg.MemoryTape() as tape:\n    mg.ones(8).exp()\nprint(tape.start)"


@pytest.mark.parametrize(
    "cell",
    [
        "x = mg.ones(1024, 256)\ny = x.exp()\ny @ y",
        "x = mg.ones(1024, 256, requires_grad=True)\ny = x.exp().sum()",
    ],
    ids=["a failed cell", "a kept loss"],
)
def test_a_cell_that_measures_names_what_was_left_and_the_cure(run, cell):
    measure = f"{MEASURE}  # for the first time, after {cell!r}"
    run(cell)
    assert run("pass") == ("", None)
    printed, _ = run(measure)
    assert "2.00 MiB" in printed and "`del x, y`" in printed
    assert run("del x, y\nprint(mg.memory_allocated())") == ("0\n", None)
    assert run(measure) == ("0\n", None)


def test_a_model_is_named_only_if_it_is_new_since_the_cells_first_run(run):
    run("first = nn.Linear(64, 64, bias=False)")
    assert run(MEASURE) == ("16384\n", None)
    run("first = nn.Linear(64, 64, bias=False)")
    assert run(MEASURE) == ("16384\n", None)
    run("del first")
    assert run(again := f"{MEASURE}  # another cell") == ("0\n", None)
    run("second = nn.Linear(64, 64, bias=False)")
    assert "`del second`" in run(again)[0]
    run("del second")


def test_a_cell_that_is_mended_and_run_again_gets_no_warning(run):
    run("x = mg.ones(1024, 256)\nx @ x")
    run("x = mg.ones(256, 256)\nx = x @ x")
    assert run(f"{MEASURE}  # after the mended cell") == ("262144\n", None)
    run("del x")


@pytest.mark.parametrize(
    "cell",
    [
        "fail(too_large)",
        "fail(lambda model, x: mg.sublinear(lambda x: model(x).sum(), budget=1)(x))",
    ],
    ids=["a limit", "a budget"],
)
def test_out_of_memory_shows_only_the_readers_own_frames(run, cell):
    _, error = run(cell)
    shown = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error["traceback"]))
    assert error["ename"] == "OutOfMemoryError" and error["evalue"] in shown
    assert "mistake(model, hidden)" in shown and ".py" not in shown


def test_a_script_gets_the_short_traceback_too():
    with pytest.raises(mg.OutOfMemoryError) as caught, mg.memory_limit(rise="1 KiB"):
        mg.nn.Linear(4, 4)(mg.ones(8, 4)).exp() @ mg.ones(4, 1024)
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}
