"""Lesson 12's way to start two workers from a notebook."""

import os
import subprocess
import sys

import pytest

import minigrad as mg
from minigrad.course.ranks import on_two_ranks

pytestmark = pytest.mark.cpu_only


def square(n):
    return n * n


def test_both_ranks_run_the_last_function_and_know_the_others(mpiexec, capsys):
    def main():
        world = mg.distributed.init()
        squares = world.gather(square(world.rank + 2))
        if world.rank == 0:
            print(squares)

    on_two_ranks(square, main)
    assert capsys.readouterr().out == "[4, 9]\n"


def test_a_rank_that_fails_stops_the_other_and_shows_its_error(mpiexec):
    def main():
        world = mg.distributed.init()
        if world.rank == 1:
            raise ValueError("no data on rank " + str(world.rank))
        world.barrier()

    with pytest.raises(RuntimeError, match="no data on rank 1"):
        on_two_ranks(main)


def count_ranks():
    print(mg.distributed.init().size, end="")


def test_another_mpi_that_comes_first_is_passed_over(mpiexec, tmp_path, monkeypatch, capsys):
    """As on Colab, where Python shares a folder with the system's Open MPI."""
    for name, line in {"mpiexec": "exit 1", "python": f'exec "{sys.executable}" "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / "libmpi.so"))
    on_two_ranks(count_ranks)
    assert capsys.readouterr().out == "22"


def test_a_rank_that_another_mpi_has_started_does_not_train_alone(mpiexec):
    command = [sys.executable, "-c", "import minigrad; minigrad.distributed.init()"]
    environment = os.environ | {"OMPI_COMM_WORLD_SIZE": "2"}
    done = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert done.returncode and "each rank would train alone" in done.stderr


def test_without_mpi_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    on_two_ranks(square)
    assert 'pip install "minigrad-course[mpi]"' in capsys.readouterr().out


@pytest.mark.parametrize("functions", [(), (print,), (lambda: None,)])
def test_only_functions_with_a_source_and_a_name_are_accepted(functions):
    with pytest.raises(TypeError, match="made with `def`"):
        on_two_ranks(*functions)
