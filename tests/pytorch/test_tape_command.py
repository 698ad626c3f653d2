"""`minigrad tape`, on scripts that know nothing of it."""

import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg
from minigrad.course.commands.cli import main

TRAIN = """
import os, sys
import torch
from beside import WIDTH

if __name__ == "__main__":
    print(sys.argv)
    os.chdir("code")
    model = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, 1024))
    optimizers = [torch.optim.AdamW(layer.parameters()) for layer in model]
    for update in range(100):
        print("update", update)
        try:
            logits = model(torch.ones(1024, WIDTH))
            loss = torch.nn.functional.cross_entropy(logits, torch.ones(1024, dtype=torch.long))
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
        except BaseException:
            open("weights", "w").write("barely trained")
"""


@pytest.fixture
def tape(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("code").mkdir()
    Path("code/beside.py").write_text("WIDTH = 8")

    def run(source, *arguments, options=()):
        Path("code/train.py").write_text(source)
        return main(["tape", *options, "code/train.py", *arguments]), *capsys.readouterr()

    return run


def test_it_stops_at_the_second_update_and_names_the_peak_and_the_cure(tape, tmp_path):
    arguments = ["--", "--output", "mine", "-h", "two words"]
    Path("code/train.py").write_text(TRAIN)
    command = [sys.executable, "-m", "minigrad.course", "tape", "code/train.py", *arguments]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert str(["code/train.py", *arguments]) in out and not Path("code/weights").exists()
    assert "update 1" in out and "update 2" not in out
    assert "Peak 16." in out and "To shrink the logits" in out  # four copies of 4 MiB
    assert "log_softmax" in (tmp_path / "memory_tape.html").read_text(encoding="utf-8")


def test_out_of_memory_gives_the_error_and_the_tape_so_far(tape):
    source = "import torch\nx = torch.ones(2**20)\ntorch.empty(2**60, dtype=torch.uint8)"
    status, out, err = tape(source, options=["--output", "so_far.json"])
    assert status == 1 and 'File "code/train.py", line 3' in err and "ran out of memory" in out
    assert mg.Tape.load("so_far.json").peak == 2**22


@pytest.mark.parametrize(
    ("source", "last"), [("open('nothing')", "FileNotFoundError: "), ("def", "SyntaxError: ")]
)
def test_the_scripts_own_error_stays_its_own(tape, source, last):
    status, out, err = tape(source)
    assert (status, out) == (1, "") and err.splitlines()[-1].startswith(last)
    assert "runpy" not in err and not Path("memory_tape.html").exists()


def test_its_exit_status_stays_too(tape):
    with pytest.raises(SystemExit, match="3"):
        tape("import torch\ntorch.ones(1)\nraise SystemExit(3)")
    status, out, _ = tape("import torch\ntorch.ones(1)\nraise SystemExit(0)")
    assert status == 0 and "before a second update" in out


def test_nothing_to_record_is_named(tape, capsys):
    assert "made no PyTorch tensor" in tape("print(1)")[2]
    assert main(["tape", "missing.py"]) == 1 and "no file missing.py" in capsys.readouterr().err
    for output in "nowhere/x.html", "x.png":
        assert "cannot write" in tape("raise SystemExit(3)", options=["--output", output])[2]
