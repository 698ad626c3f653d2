"""Every op against finite differences, and on meta. None of this needs PyTorch."""

import math

import numpy as np
import pytest
from engine_helpers import assert_same
from expressions import EDGES, SMOOTH, evaluate, inputs_of, leaves, weights_for
from kernel_cases import builtin_ops

import minigrad as mg
from minigrad.backends.mode import mode
from minigrad.nn import functional as F

# `detach` hides a dependence from backward that finite differences would find.
DIFFERENTIABLE = [e for e in SMOOTH if "detach" not in e] + ["F.dropout(x, 0.3)", "F.dropout(one)"]


def total(expression, tensors):
    mg.manual_seed(0)  # the same dropout mask each time
    return sum((y * weights_for(y)).sum() for y in evaluate(mg, expression, tensors))


@pytest.mark.parametrize("expression", DIFFERENTIABLE)
def test_finite_differences(expression):
    """Along a few random directions, which an error in any one item of a gradient would show in."""
    arrays, rng, h = inputs_of(expression), np.random.default_rng(0), 1e-6
    tensors = leaves(mg, arrays)
    total(expression, tensors).backward()
    for name, x in tensors.items():
        for _ in range(2 if x.requires_grad else 0):
            direction = rng.standard_normal(x.shape)
            moved = [arrays | {name: np.asarray(arrays[name] + d * direction)} for d in (h, -h)]
            above, below = (total(expression, leaves(mg, point)).item() for point in moved)
            slope = (x.grad.numpy() * direction).sum()
            assert slope == pytest.approx((above - below) / (2 * h), rel=1e-6, abs=1e-7), name


def test_every_derivative_is_among_those_checked():
    seen = set()
    with mode.using(autocast=True, wrap=lambda op, device: seen.add(type(op)) or op):
        for expression in DIFFERENTIABLE:
            total(expression, leaves(mg, inputs_of(expression)))
    with_derivative = {op for op in builtin_ops() if op.backward is not mg.Op.backward}
    assert {op.__name__ for op in with_derivative - seen} <= {"Assign"}  # which is never recorded


@pytest.mark.parametrize("expression", SMOOTH)
def test_a_plan_gives_the_same_results_and_gradients(expression):
    def outcome(wrap):
        tensors = leaves(mg, inputs_of(expression, np.float32))
        results = wrap(lambda: evaluate(mg, expression, tensors))()
        if terms := [y.tanh().sum() for y in results if y.requires_grad]:
            sum(terms).backward()
        return [*results, *(x.grad for x in tensors.values())]

    for a, b in zip(outcome(lambda f: mg.sublinear(f, "log")), outcome(lambda f: f), strict=True):
        assert_same(a, b)


@pytest.mark.cpu_only
@pytest.mark.parametrize("expression", DIFFERENTIABLE + EDGES)
def test_meta_gives_the_same_shapes_and_bytes(expression):
    def footprint(device):
        with mg.device(device):
            tensors = leaves(mg, inputs_of(expression, np.float32))
            with mg.MemoryTape() as tape:
                results = evaluate(mg, expression, tensors)
                if terms := [y.sum() for y in results if y.requires_grad]:
                    sum(terms).backward()
        return [(y.shape, y.dtype) for y in results], [b for b in tape.lifetimes if b.born]

    assert footprint("meta") == footprint("cpu")


@pytest.mark.parametrize("p", [0.01, 0.1, 0.5, 0.9])
def test_dropout_keeps_the_right_share_with_no_pattern(p):
    first, second = (F.dropout(mg.ones(512, 512), p).numpy() for _ in range(2))
    assert set(np.unique(first)) == {0, np.float32(1 / (1 - p))}
    z, other = (((y == 0) - p) / np.sqrt(p * (1 - p)) for y in (first, second))
    five_sigma = 5 / 512
    assert abs(z.mean()) < five_sigma and abs((z * other).mean()) < five_sigma
    for lag in (1, 2, 3, *(2**i for i in range(2, 18))):
        assert abs((z * np.roll(z, lag)).sum()) / z.size < 2 * five_sigma, lag
    assert z.mean(0).std() == pytest.approx(512**-0.5, rel=0.2)
    assert z.mean(1).std() == pytest.approx(512**-0.5, rel=0.2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 4e-7), (np.float64, 2e-14)])
def test_the_error_function_is_pythons(dtype, tolerance):
    x = np.append(np.linspace(-8, 8, 20_001), [-np.inf, np.inf, 1e30]).astype(dtype)
    with np.errstate(over="ignore"):
        ours = mg.device("cpu").xp.erf(x)
    np.testing.assert_allclose(ours, list(map(math.erf, x)), rtol=0, atol=tolerance)
