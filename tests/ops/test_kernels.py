"""What the engine assumes of every kernel. tracemalloc is the witness for its bytes."""

import copy
import tracemalloc

import numpy as np
import pytest
from kernel_cases import builtin_ops, cases

import minigrad as mg
from minigrad.backends import Backend
from minigrad.backends.probe import classify_results, probe
from minigrad.ops.writes import Assign, Update

pytestmark = pytest.mark.cpu_only
xp, CASES = Backend(), cases()
SLACK = 12 * 1024  # for Python's own objects. The smallest chunk of scratch is ten times this.


@pytest.fixture(autouse=True)
def _small_buffers():
    """Meta does not count a ufunc's buffers, which are as large as a chunk unless made smaller."""
    before = np.setbufsize(64)
    yield
    np.setbufsize(before)


def kernels(name):
    """The forward with its arguments; then the backward with its own, if there is one."""
    op, inputs = CASES[name]
    op = copy.copy(op)
    yield op.forward, inputs
    if op.backward.__func__ is mg.Op.backward or isinstance(op, Assign):
        return
    result, *extras = op.forward(xp, *inputs) if op.extras else [op.forward(xp, *inputs)]
    if result.dtype.kind == "f":
        op.needs = tuple(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in inputs)
        op.shapes = tuple(np.shape(x) for x in inputs)
        grad = np.random.default_rng(1).random(result.shape, result.dtype)
        yield op.backward, [grad, *op._select([*inputs, result, *extras])]


def results_of(kernel, arguments, **out):
    return [array for array, _ in classify_results(kernel(xp, *arguments, **out), arguments)]


def test_every_op_has_a_case():
    assert builtin_ops() <= {type(op) for op, _ in CASES.values()}


@pytest.mark.parametrize("name", CASES)
def test_predicted_bytes_are_those_allocated(name):
    slack = SLACK + 64 * 1024 * name.startswith("gather")  # NumPy's fixed buffer for two indices
    if name.startswith("attention") and np.__version__.startswith("2.0."):
        slack += 100 * 1024  # this NumPy has more buffers of its own, which no tape counts
    for kernel, arguments in kernels(name):
        cost = probe(kernel, arguments, xp)
        results_of(kernel, arguments)  # a first call may fill caches
        tracemalloc.start()
        try:
            results = results_of(kernel, arguments)
            kept, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert cost.nbytes == pytest.approx(kept, abs=8192), kernel.__name__
        assert cost.scratch == pytest.approx(peak - kept, rel=0.05, abs=slack), kernel.__name__
        for real, (predicted, _) in zip(results, cost.results, strict=True):
            if real is not None:
                assert (real.shape, real.dtype) == (predicted.shape, predicted.dtype)


@pytest.mark.parametrize("name", [n for n in CASES if not isinstance(CASES[n][0], Update | Assign)])
def test_kernels_are_pure_and_out_changes_no_bit(name):
    for kernel, arguments in kernels(name):
        before = copy.deepcopy(arguments)
        expected = results_of(kernel, arguments)
        assert all(map(np.array_equal, arguments, before))
        if not kernel.__self__.in_place:
            continue
        for place, x in enumerate(arguments[: 1 if kernel.__name__ == "backward" else None]):
            if np.shape(x) == expected[0].shape and x.flags.c_contiguous:
                out = x.copy()
                given = [out if i == place else a for i, a in enumerate(arguments)]
                results = results_of(kernel, given, out=out)
                assert np.shares_memory(results[0], out)
                assert all(map(np.array_equal, results, expected))
