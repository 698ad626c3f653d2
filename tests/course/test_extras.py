"""The line that adds a missing extra, for a reader who has neither the wheel nor its folder."""

import os
import shlex
import subprocess
import sys
from importlib import metadata

import pytest

from minigrad.errors import how_to_install


@pytest.mark.slow
def test_it_runs_from_any_folder_with_no_environment_active(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    command = shlex.split(how_to_install("weights").split("`")[1]) + ["--dry-run", "--no-index"]
    environment = os.environ | {"PATH": ""}
    said = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert "already satisfied: safetensors" in said


def test_a_notebook_is_given_a_line_for_a_cell(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    assert '`%pip install "minigrad-course[mpi]"`' in how_to_install("mpi")


def test_a_course_that_is_not_installed_is_never_sought_by_name(monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda name: iter(()))
    assert 'pip install ".[mpi]"' in how_to_install("mpi")
