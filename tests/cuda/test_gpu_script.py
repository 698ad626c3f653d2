"""The parts of benchmarks/gpu.py that a run which goes well does not reach."""

import importlib
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minigrad.course import card

pytestmark = pytest.mark.cpu_only
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.mark.parametrize("largest", [0, 1, 37, 499, 500, 501, 3000])
def test_the_search_finds_the_largest_batch_from_a_wrong_guess(load, largest):
    pytest.importorskip("cupy")
    search = load("gpu_jobs.batches").search
    assert search(lambda batch: batch <= largest, 500, math.inf) == (largest, largest + 1)
    assert search(lambda batch: batch <= largest, 500, -math.inf) == (0, math.inf)


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("emulated", [False, True])
def test_only_a_full_run_on_a_real_card_is_recorded(load, monkeypatch, tmp_path, small, emulated):
    common, before, others = load("gpu_jobs.common"), card.read("results"), card.read("times")
    monkeypatch.setattr(card, "FILE", Path(shutil.copy(card.FILE, tmp_path)))
    monkeypatch.setattr(common, "is_emulated", lambda: emulated)
    monkeypatch.setattr(common, "card_name", lambda: "Another card")
    monkeypatch.setattr(common, "software", lambda: "Other software.")
    common.Settings(small, math.inf).record("results", "About.", {"√n": {"a": 1234, "b": "no"}})
    assert card.read("times") == others
    if small or emulated:
        assert card.read("results") == before
    else:
        rows = "|  | a | b |\n| --- | --: | --: |\n| √n | 1,234 | no |"
        assert card.table("results") == f"**Another card.** About.\n\n{rows}"


def test_the_book_shows_what_each_job_recorded(load):
    page = (BENCHMARKS.parent / "book" / "gpu.md").read_text(encoding="utf-8")
    for job in load("gpu").JOBS:
        assert f"<!-- card: {job} -->" in page and card.read(job)["card"] in card.table(job)


def test_the_limits_add_up_to_less_than_eight_minutes(load):
    assert sum(limit for _, limit in load("gpu").JOBS.values()) < 8 * 60


def test_a_job_is_stopped_at_its_limit(load, monkeypatch, capsys):
    gpu = load("gpu")
    monkeypatch.setitem(gpu.JOBS, "results", ("No time at all", 0))
    monkeypatch.setattr(sys, "argv", ["gpu.py"])
    assert not gpu.run_in_a_child("results", gpu.parse_arguments())
    assert "Stopped after 0 s" in capsys.readouterr().out


def test_the_suite_says_what_it_skipped_failed_and_did_not_reach(tmp_path):
    (tmp_path / "test_a.py").write_text("import pytest; pytest.importorskip('no_such_package')")
    (tmp_path / "test_b.py").write_text("def test_one(): assert False\ndef test_two(): pass")
    script = """if True:
        import math, pytest
        from gpu_jobs import common, suite
        tally = suite.Tally(common.Settings(small=True, deadline=-math.inf))
        pytest.main([], plugins=[tally])
        print(sorted(tally.outcomes.values()), tally.not_reached, *tally.reasons.values())
    """
    environment = {**os.environ, "PYTHONPATH": str(BENCHMARKS)}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert output.splitlines()[-1] == "['failed', 'skipped'] 1 could not import 'no_such_package'"


def test_with_no_gpu_it_says_why_and_prints_no_table(tmp_path):
    environment = {**os.environ, "PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, BENCHMARKS / "gpu.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, text=True, capture_output=True)
    assert done.returncode == 1 and not done.stdout
    assert '"cuda" is unusable' in done.stderr and "Traceback" not in done.stderr
