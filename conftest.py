"""One suite for every device, and the names that doctests see."""

import functools
import gc
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest

import minigrad as mg
from minigrad import models, nn, optim
from minigrad.backends.mode import mode

TESTS = Path(__file__).parent / "tests"
ENGINE = "core", "ops", "memory", "toolbox", "remat", "nn", "optim", "models", "promises", "cuda"
HAS_TORCH = importlib.util.find_spec("torch") is not None
REQUIRE_EXTRAS = os.environ.get("MINIGRAD_REQUIRE_EXTRAS")
ENGINE_TESTS = [TESTS / name for name in ENGINE]


def _skip_for_lack_of_hypothesis(test):
    reason = "could not import 'hypothesis'"

    @pytest.mark.skip(reason=reason)
    @functools.wraps(test)
    def skipped(*args, **kwargs):  # reached if it is a function inside a test
        pytest.skip(reason)

    return skipped


if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "repeatable",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("repeatable")
else:  # a machine with a GPU may lack it: skip each `@given` test, and run the rest of its file
    placeholder = MagicMock()
    placeholder.given = lambda *args, **kwargs: _skip_for_lack_of_hypothesis
    placeholder.settings = lambda **kwargs: lambda test: test
    sys.modules["hypothesis"] = sys.modules["hypothesis.extra"] = placeholder


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where tests run")


def pytest_ignore_collect(collection_path, config):
    """Leave out what may not import. On cuda, run only the engine's tests: no Jupyter is needed."""
    if collection_path.name == "pytorch" and not (HAS_TORCH or REQUIRE_EXTRAS):
        return True  # the package and its tests, neither of which can be imported
    is_helper = collection_path.suffix == ".py" and not collection_path.name.startswith("test_")
    if is_helper and collection_path.is_relative_to(TESTS):
        return True  # it has no doctest, and it may import PyTorch
    if config.getoption("--device") == "cuda" and collection_path.is_file():
        return collection_path.parent not in ENGINE_TESTS or None
    return None


def pytest_collection_modifyitems(config, items):
    for item in items:
        if not HAS_TORCH and ("lesson16" in item.nodeid or item.path.name.startswith("16_")):
            item.add_marker(pytest.mark.skip(reason="lesson 16 needs PyTorch"))
    other = "cuda_only" if config.getoption("--device") == "cpu" else "cpu_only"
    config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]


def _forbid_skips(report):
    """CI installs every extra, so there a skip means that something went untested."""
    if report.skipped and REQUIRE_EXTRAS:
        report.outcome = "failed"
        report.longrepr = f"Skipped, though MINIGRAD_REQUIRE_EXTRAS is set: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skips((yield))


@pytest.fixture(autouse=True, scope="session")
def device(request):
    """The name of the device under test, which is the default device."""
    name = request.config.getoption("--device")
    mg.set_default_device(name)
    return name


@pytest.fixture(autouse=True)
def _fresh_start(device):
    """With the collector off, an earlier test's garbage cannot be freed during a measurement."""
    mg.manual_seed(0)
    gc.disable()
    with mode.using(device=mg.device(device)):
        yield
    gc.enable()


@pytest.fixture
def mpiexec():
    """Its path. It comes with an MPI library, which mpi4py alone lacks, as it does on Windows."""
    pytest.importorskip("mpi4py")
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return shutil.which("mpiexec", path=folders) or pytest.skip("no MPI library is installed")


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(mg=mg, nn=nn, F=nn.functional, optim=optim, np=np, models=models)
