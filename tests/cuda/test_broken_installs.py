"""What `doctor` and "auto" make of the real CuPy when a part is missing, each in a new process."""

import os
import subprocess
import sys
from pathlib import Path

import cupy_on_cpu
import pytest

pytestmark = pytest.mark.cpu_only  # they need no device, and bring their own CuPy
HERE = Path(__file__).parent

# A driver and a GPU. CuPy's own compiler and its own cuBLAS binding are still in place.
DRIVER = "import cupy_on_cpu; cupy_on_cpu.runtime.install()\n"
COMPILER = "cupy_on_cpu.kernels.install()\n"
NO_HEADERS = """
from cuda import pathfinder
pathfinder.find_nvidia_header_directory = lambda name: None
"""


def hide_library(name):
    """Make NVIDIA's library finder miss one, whatever this machine has."""
    return f"""
from cuda import pathfinder
load = pathfinder.load_nvidia_dynamic_lib
def load_others(name):
    if name == {name!r}:
        raise pathfinder.DynamicLibNotFoundError("Failure finding lib" + name)
    return load(name)
pathfinder.load_nvidia_dynamic_lib = load_others
"""


@pytest.fixture
def python(tmp_path):
    def run(script, **variables):
        environment = {
            **os.environ,
            "PYTHONPATH": str(HERE.parents[1]),
            "MINIGRAD_DEVICE": "",
            "CUPY_CACHE_DIR": str(tmp_path),
            **variables,
        }
        command = [sys.executable, "-c", f"import sys; sys.path.append({str(HERE)!r})\n{script}"]
        return subprocess.run(command, env=environment, text=True, capture_output=True)

    return run


@pytest.fixture
def diagnose(python):
    """After some setup: the device that "auto" picks, its warnings, and the doctor's report."""
    pytest.importorskip("cupy")
    try:
        cupy_on_cpu.build.check_requirements()
    except RuntimeError as error:
        pytest.skip(str(error))

    def run(setup):
        auto = python(f"{setup}\nimport minigrad; print(minigrad.device('auto'))")
        doctor = python(
            f"{setup}\nimport runpy; sys.argv[1:] = ['doctor']\n"
            "runpy.run_module('minigrad.course', run_name='__main__')"
        )
        assert auto.returncode == doctor.returncode == 0, auto.stderr + doctor.stderr
        return auto.stdout.strip(), auto.stderr, " ".join(doctor.stdout.split())

    return run


@pytest.mark.parametrize(
    ("setup", "part", "cupys_words"),
    [
        (hide_library("cublas") + DRIVER + COMPILER, "takes cuBLAS", "libcublas"),
        (hide_library("nvrtc") + DRIVER, "takes NVRTC", "libnvrtc"),
        (NO_HEADERS + DRIVER, "the CUDA headers", "Failed to find CUDA headers"),
    ],
    ids=["cublas", "nvrtc", "headers"],
)
def test_a_missing_library_is_named_with_its_cure(diagnose, setup, part, cupys_words):
    device, warnings, report = diagnose(setup)
    assert device == "cpu" and "will run on cpu" in report
    for text in (warnings, report):
        assert part in text and cupys_words in text
        assert 'pip install "cupy-cuda13x[ctk]"' in text


OLD_CARD = """
real = cupy_on_cpu.runtime.attribute
cupy_on_cpu.runtime.attribute = lambda which: {75: 6, 76: 1}.get(which) or real(which)
"""
OLD_DRIVER = """
from cupy_backends.cuda.api import runtime
def refuse(): raise runtime.CUDARuntimeError(35)
runtime.getDeviceCount, runtime.driverGetVersion = refuse, lambda: 12040
"""
FULL_CARD = "full = cupy_on_cpu.card(0); full.__enter__()"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "words"),
    [
        (DRIVER + OLD_CARD, ["below compute capability 7.5", "[cuda12]"]),  # NVRTC itself refuses
        (OLD_DRIVER, ["this driver is too old", "[cuda12]"]),
        (DRIVER + COMPILER + FULL_CARD, ["Its memory is full"]),
    ],
    ids=["old card", "old driver", "full card"],
)
def test_where_no_library_is_missing_cuda_13_is_not_advised(diagnose, setup, words):
    device, _, report = diagnose(setup)
    assert device == "cpu" and all(word in report for word in words), report
    assert "cuda13x[ctk]" not in report and "[cuda13]" not in report


def test_with_every_part_auto_is_cuda(diagnose):
    device, warnings, report = diagnose("import cupy_on_cpu; cupy_on_cpu.install()")
    assert (device, warnings) == ("cuda", "")
    assert "runs a kernel and a matrix product" in report and "gradient there is right" in report


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("import os; os.environ['CUDA_VISIBLE_DEVICES'] = '-1'", "CuPy finds no GPU"),
        ("sys.modules['cupy'] = None", "CuPy is not installed"),
        ("sys.modules['cupy_backends'] = None", "CuPy fails to import"),
    ],
)
def test_with_no_gpu_auto_is_the_cpu_without_a_word(diagnose, setup, words):
    device, warnings, report = diagnose(setup)
    assert (device, warnings) == ("cpu", "") and words in report


def test_the_switch_stops_python_if_it_cannot_work(python, tmp_path):
    done = python("print('went on')", PYTHONPATH=str(HERE), PATH=str(tmp_path))
    assert done.returncode == 1 and not done.stdout
    assert "needs g++" in done.stderr or "needs x86-64 Linux" in done.stderr
