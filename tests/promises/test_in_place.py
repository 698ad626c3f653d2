"""A change in place gives PyTorch's numbers under every name of the tensor, or raises."""

import numpy as np
import pytest
from engine_helpers import leaf
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

torch = pytest.importorskip("torch")

FRESH = ["{x} = {y} * w", "{x} = {y}.tanh() + {z}", "{x} = {y}.clone()", "{x} = lib.ones(2, 2)"]
NAMES = [
    "{x} = {y}", "{x} = {y}.detach()", "{x} = {y}.data", "{x} = {y}.T", "{x} = {y}[:]",
    "{x} = {y}[None][0]", "{x} = {y}.unsqueeze(0).squeeze(0)", "{x} = {y}.float()",
    "{x} = ({y} + 1).T", "{x} = F.dropout({y}, 0.0)", "{x} = Same.apply({y}) * 1",
]  # fmt: skip
CHANGES = [
    "{x} += w", "{x} -= {y} * 2", "{x} *= w", "{x} /= 2", "{x} **= 2", "{x} += 1",
    "{x}.add_(w, alpha=2)", "{x}.mul_(3)", "{x}[0] += 1", "{x}[:, 1] *= w[0]", "{x}.data -= w",
    "{x}[0].zero_()", "F.relu({x}, inplace=True)", "{y} = nn.ReLU(inplace=True)({x}) + {x}",
    "F.leaky_relu({x}, 0.5, True)", "nn.SiLU(inplace=True)({x})", "F.dropout({x}, 1.0, True, True)",
    "with lib.no_grad(): {x} += 1", "with lib.no_grad(): F.relu({x}, inplace=True)",
]  # fmt: skip
NAME = st.sampled_from("abc")
STATEMENT = st.builds(str.format, st.sampled_from(FRESH + NAMES + CHANGES), x=NAME, y=NAME, z=NAME)


def outcome(lib, program):
    class Same(lib.autograd.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, grad: grad)

    w = lib.tensor([[0.5, -1.0], [2.0, -0.25]], requires_grad=True)
    names = {"lib": lib, "nn": lib.nn, "F": lib.nn.functional, "w": w, "Same": Same}
    exec("\n".join(["a, b, c = w * 2, w.sin(), lib.ones(2, 2) - 3 * w.detach()", *program]), names)
    a, b, c = (names[name] for name in "abc")
    (a * a + b * w + c * 3).sum().backward()
    return [x.tolist() for x in (a, b, c, w, w.grad)]


def test_random_programs_agree_with_pytorch_or_raise():
    agreed = []

    @settings(max_examples=600)
    @given(st.lists(STATEMENT, min_size=2, max_size=7))
    def check(program):
        try:
            expected = outcome(torch, program)
        except RuntimeError:
            return  # it is no program of PyTorch's
        try:
            found = outcome(mg, program)
        except mg.GraphError:
            return agreed.append(False)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
        agreed.append(True)

    check()
    assert sum(agreed) > 0.6 * len(agreed) > 200  # so that raising every time would not pass


@pytest.mark.parametrize(
    "program",
    [
        "skip = a; a += w; b = skip",
        "b = nn.ReLU(inplace=True)(a) + a",
        "b = nn.ReLU(inplace=True)(c) + c",
        "F.relu(a, inplace=True)",
        "b = a.detach(); a += w",
        "w.data -= 0.1 * w; a, b = w * 1, w * 2",  # weight decay by hand
        "a = (w @ w).flatten().view(2, 2); a += b; a = F.relu(a, inplace=True)",
        "total = c; c += a; a = total",
        "m = n = c > 0; m &= a > 0; m |= b > 0.9; c = n.float()",
    ],
)
def test_everyday_code_runs(program):
    np.testing.assert_allclose(outcome(mg, [program]), outcome(torch, [program]), rtol=1e-5)


@pytest.mark.parametrize(
    "program", ["b = a.T; a += w", "b = a.T; b += w", "c[0] += w[0]", "w += a", "a.normal_()"]
)
def test_what_the_graph_cannot_follow_raises(program):
    with pytest.raises(mg.GraphError, match="x = x \\+ y"):
        outcome(mg, [program])


def test_the_result_keeps_the_tensors_shape_and_dtype():
    h = leaf([1.0, 2.0]).half()
    h += leaf([1.0, 2.0])
    assert h.dtype == mg.float16
    with pytest.raises(mg.ShapeError, match="does not fit"):
        h += mg.ones(2, 2)


def test_in_place_costs_no_memory_and_no_plan_holds_more():
    def rises(is_in_place):
        def loss(x):
            for layer in layers:
                y = layer(x)
                y = y.add_(x) if is_in_place else y + x
                x = F.relu(y, inplace=is_in_place)
                del y
            return x.sum()

        with mg.device("meta"):
            layers, x = [nn.Linear(64, 64) for _ in range(16)], mg.ones(4096, 64)
            with mg.MemoryTape() as tape:
                loss(x).backward()
            return tape.rise, mg.sublinear(loss, "sqrt").prepare(x).rise

    assert all(ours <= plain for ours, plain in zip(rises(True), rises(False)))


def test_preparing_a_plan_leaves_its_argument_as_it_was():
    w = leaf([1.0, -2.0])
    h = w * 2
    planned = mg.sublinear(lambda h: F.relu(h.add_(w), inplace=True).sum())
    planned.prepare(h)
    assert h.tolist() == [2, -4]
    planned(h).backward()
    assert (h.tolist(), w.grad.tolist()) == ([3, 0], [3, 0])


def test_a_write_to_numpys_copy_raises():
    x = mg.zeros(2)
    for array in x.numpy(), np.asarray(x):
        with pytest.raises(ValueError, match="read-only"):
            array[:] = 7


def test_from_numpy_and_its_array_never_drift_apart():
    array = np.zeros(4, "f")
    x = mg.from_numpy(array)
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 1
    w = nn.Parameter(x)
    w.grad = mg.ones(4)
    for change in lambda: x[:2].add_(1), optim.SGD([w]).step, mg.from_numpy(array[1:]).zero_:
        with pytest.raises(mg.GraphError, match="mg.tensor"):
            change()
    x = w = change = None
    array[0] = 1
    alone = mg.from_numpy(array * 2)
    assert alone.add_(1).tolist() == [3, 1, 1, 1]


def test_a_view_that_had_to_copy_takes_no_writes():
    y = (mg.ones(2, 3).T * 2).T  # PyTorch lays this out in order, and we do not
    with pytest.raises(mg.GraphError, match="clone"):
        y.view(-1).zero_()
