"""Two real MPI ranks on this host. ranks.py has what they run and assert."""

import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg

pytestmark = pytest.mark.cpu_only


def launch(mpiexec, scenario):
    command = [mpiexec, "-n", "2", sys.executable, Path(__file__).with_name("ranks.py"), scenario]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=900)
        finally:
            job.terminate()  # which mpiexec passes on to the ranks
    return job.returncode, output


def test_two_ranks_with_unequal_counts_match_one_process(mpiexec):
    status, output = launch(mpiexec, "agree")
    assert (status, output.count("agreed")) == (0, 2), output


@pytest.mark.parametrize(
    ("how", "says"),
    [
        ("raise", "The label 7 is out of range"),
        ("exit", "Rank 0 is waiting to update, but rank 1 has ended"),
        ("finish", "call `flush()` after its last micro-batch"),
        ("differ", "Build one model on all"),
        ("killed", "signal 9"),
    ],
)
def test_a_rank_that_fails_ends_the_job_with_a_message(mpiexec, how, says):
    status, output = launch(mpiexec, how)
    assert status != 0 and says in output, output


def test_without_mpi_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    mg.distributed.init.cache_clear()
    with pytest.raises(ImportError, match=r'pip install "minigrad-course\[mpi\]"'):
        mg.distributed.init()
