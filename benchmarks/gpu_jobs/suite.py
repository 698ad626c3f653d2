"""`pytest --device cuda`. Its own output goes to stderr, and a summary to stdout."""

import importlib.util
import os
import re
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pytest

from gpu_jobs.common import Settings, header, row

ROOT = Path(__file__).resolve().parents[2]
SMALL_SUITE = ["tests/optim/test_merge.py", "tests/models/test_weights.py"]


class Tally:
    """A pytest plugin that counts outcomes, and stops between two tests when time is up."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.outcomes: dict[str, str] = {}
        self.reasons: dict[str, str] = {}  # for each skip
        self.not_reached = 0

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.note(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.note(report)

    def note(self, report: Any) -> None:
        self.outcomes[report.nodeid] = report.outcome
        if report.skipped and isinstance(report.longrepr, tuple):
            _, _, reason = report.longrepr
            self.reasons[report.nodeid] = re.sub("^Skipped: |: No module named.*", "", reason)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session

    def pytest_runtest_logfinish(self) -> None:
        if self.settings.seconds_left() < 0:
            parallel = self.session.config.pluginmanager.getplugin("dsession")
            (parallel or self.session).shouldstop = "time is up"

    def pytest_sessionfinish(self) -> None:
        self.not_reached = self.session.testscollected - sum("::" in test for test in self.outcomes)


def run(settings: Settings) -> bool:
    os.chdir(ROOT)
    # Some tests start Python again, and that too must find this clone.
    os.environ["PYTHONPATH"] = f"{ROOT}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"
    tally = Tally(settings)
    options = SMALL_SUITE if settings.small else []
    if importlib.util.find_spec("xdist") and not settings.small:  # most of the time is compiling
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
        options = ["-n", "auto", "--maxprocesses", "12", "--maxschedchunk", "8"]
    with redirect_stdout(sys.stderr):
        status = pytest.main(["-q", "--tb=short", "--device", "cuda", *options], plugins=[tally])

    counts = Counter(tally.outcomes.values())
    header("Passed", "Failed", "Skipped", "Not reached")
    row(counts["passed"], counts["failed"], counts["skipped"], tally.not_reached)
    print()
    for reason, count in Counter(tally.reasons.values()).most_common():
        print(f"- Skipped, tests or whole files: {count}, {reason}")
    for test, outcome in tally.outcomes.items():
        if outcome == "failed":
            print(f"- Failed: `{test}`")
    if not tally.not_reached:
        tests = {"passed": counts["passed"], "failed": counts["failed"]}
        settings.record("suite", "The tests, run with `--device cuda`.", {"tests": tests})
    return status == pytest.ExitCode.OK
