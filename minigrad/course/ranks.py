"""Run a notebook's functions in two real processes, for lessons 12 and 15."""

import inspect
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from minigrad.errors import how_to_install

__all__ = ["on_two_ranks"]

# Without these, Open MPI refuses root, who is a container's only user, and a machine of one core.
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",  # in version 4
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # in version 5
}
_IMPORTS = """
import numpy as np
import minigrad as mg
from minigrad import nn, optim
from minigrad.course.data import load_digits
from minigrad.nn import functional as F
"""


def on_two_ranks(*functions: Callable[..., object]) -> None:
    """Write `functions` into a script, run the last of them on two MPI ranks, and print its output.

    The ranks run on the CPU. They know these functions, and `np`, `mg`, `nn`, `optim`, `F` and
    `load_digits`, but none of the notebook's other names. Without MPI, it says what to install.

    Raises:
        RuntimeError: if a rank fails, with all that the ranks printed.
    """
    if not functions or not all(
        inspect.isfunction(f) and f.__name__ != "<lambda>" for f in functions
    ):
        raise TypeError("Give one or more functions made with `def`. The last is the one to run.")
    mpiexec, settings = find_mpi()
    if not (mpiexec and find_spec("mpi4py")):
        print("This cell needs MPI.", how_to_install("mpi"))
        return
    sources = [textwrap.dedent(inspect.getsource(function)) for function in functions]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(
            "\n".join([_IMPORTS, *sources, f"{functions[-1].__name__}()"]), encoding="utf-8"
        )
        job = subprocess.run(
            [mpiexec, "-n", "2", sys.executable, script],
            env=os.environ | settings | {"MINIGRAD_DEVICE": "cpu"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
    if job.returncode:
        raise RuntimeError(f"A rank failed. The ranks printed:\n{job.stdout}{job.stderr}")
    print(job.stdout, end="")


def find_mpi() -> tuple[str | None, dict[str, str]]:
    """The path of `mpiexec`, if there is one, and the environment variables that it needs.

    It and mpi4py must use the same MPI. So the one that pip has installed is named to both, or a
    system's own would be found first, as on Colab.
    """
    for mpich in metadata.distributions(name="mpich"):
        files = {file.name: str(file.locate()) for file in mpich.files or ()}
        library = files.get("libmpi.so.12") or files["libmpi.12.dylib"]
        return files["mpiexec"], {"MPI4PY_LIBMPI": library}
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return shutil.which("mpiexec", path=folders), _OPEN_MPI
